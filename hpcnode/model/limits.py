"""Fixed limits on input. Those that an administrator can change are in `params`."""

MIB = 1 << 20

FRAME_BYTES = 64 * MIB
ANONYMOUS_FRAME_BYTES = 64 << 10  # before the head knows who is speaking
JOB_FILE_BYTES = 32 * MIB
ITEMS_BYTES = 48 * MIB
ENVIRONMENT_BYTES = MIB
COMMAND_BYTES = 2 * MIB
EXEC_STRING_BYTES = 128 << 10  # Linux's limit on one argument or variable, with 4 KiB pages
SCRIPT_BYTES = 8 * MIB
OUTPUT_BYTES = 8 * MIB  # the most that `output_limit` may be set to
NAME_LENGTH = 1024
TASKS_IN_JOB = 100_000
JOBS_IN_REQUEST = 100
WORKERS = 10_000  # of one Python executor
SWEEP_SIZE = 10_000_000
SWEEP_PARTS = 100_000
PARAMETERS = 256  # axes and columns of one task
LARGEST_INDEX = 10**15
LARGEST_COUNT = 10**9  # cores, nodes, GPUs, retries, licences
LARGEST_SIZE = 1 << 60
LONGEST_DURATION = 100 * 365 * 86400.0
CHECKPOINTS = 20  # requeues of one instance at a checkpoint, unless its task says otherwise
HANDSHAKE_SECONDS = 10.0
