"""The release number, and the newest protocol that this release speaks."""

VERSION = "0.2.0"
# Goes up when a release adds something that an older peer must not silently ignore.
PROTOCOL = 2
