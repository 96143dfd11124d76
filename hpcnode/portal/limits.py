"""What one request, user or address may cost the portal. docs/http.md states them."""

CONNECTIONS = 2000
CONNECTIONS_OF_AN_ADDRESS = 200  # not of the loopback one, where a proxy speaks for everybody
IDLE_SECONDS = 20.0  # for a TLS handshake, a request's headers, and each part of a body
UNREAD_SECONDS = 60  # for which a client may leave an answer unread

SIGN_IN_BYTES = 8 << 10
BODY_BYTES = 16 << 20
UPLOAD_BYTES = 2 << 30

# Of each user. Further requests wait their turn, and further streams are refused.
REQUESTS_AT_ONCE = 8
STREAMS = 128

JOB_CONNECTIONS = 64  # of each user: terminals, desktops, and what their notebooks have open
OPEN_NOTEBOOKS = 32  # of each user, in all their browsers. One more closes the oldest.
NOTEBOOK_REQUESTS_AT_ONCE = 6
NOTEBOOK_MESSAGE_BYTES = 32 << 20  # from a kernel

JOBS_IN_BATCH = 10_000

PAGE_ROWS = 100
MOST_PAGE_ROWS = 1000
TABLE_ROWS = 100_000  # of results that are sorted or exported
ARCHIVE_FILES = 20_000  # of a job's outputs, that are downloaded as one
