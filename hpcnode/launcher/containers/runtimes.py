"""The command lines of Apptainer and Podman.

Each keeps all its state in a folder of the attempt's, so killing it leaves nothing to repair.
"""

import os
import pwd
import re
from collections.abc import Sequence

from hpcnode.launcher.containers.request import ContainerRequest, MountRequest
from hpcnode.launcher.spawning import write_file

READY = b"hpcnode-ready"
# All that the runtime runs. It keeps the container open for as long as its input is.
HOLDER = [b"/bin/sh", b"-c", b"echo; echo %s $$; read line" % READY]

_COMPRESSORS = {
    b"gzip": b"\x1f\x8b",
    b"bzip2": b"BZh",
    b"xz": b"\xfd7zXZ",
    b"zstd": b"\x28\xb5\x2f\xfd",
}

# Its arguments are the image, the folder to unpack it in, and the runtime's command.
# Whoever gets the lock first does the work. A failure stands for a minute, for the rest of a sweep.
# A file is named by a link, since the runtimes take a colon in its path for the start of a tag.
_FETCH = b"""
source=$1 cached=$2; shift 2
exec 9>>"$cached.lock" && flock 9 || exit
[ ! -d "$cached" ] || exit 0
if [ -n "$(find "$cached.failed" -mmin -1 2>/dev/null)" ]; then cat "$cached.failed"; exit 1; fi
new=$(mktemp -d "$cached.XXXXXX") || exit
umask 022
(
    kind=${source%%%%:*} file=$new/file
    case $kind in
    archive|sif) ln -s "${source#*:}" "$file" || exit;;
    gzip|bzip2|xz|zstd) "$kind" -dc <"${source#*:}" >"$file" || exit; kind=archive
    esac
    case $kind in
    sif) source=sif:$file;;
    archive) format=oci; tar -tf "$file" manifest.json >/dev/null 2>&1 && format=docker
        source=$format-archive:$file
    esac
    %s
) >"$new/log" 2>&1 9>&-
status=$?
rm -f "$new/file"
if [ $status = 0 ]; then mv "$new" "$cached"
else mv "$new/log" "$cached.failed"; cat "$cached.failed"; exit 1
fi
"""
_APPTAINER_UNPACK = b"""
"$@" --quiet build --disable-cache --fix-perms --sandbox "$new/root" "$source"
"""
_PODMAN_UNPACK = b"""
case $source in
folder:*) exec cp -RP --preserve=mode,timestamps,links "${source#*:}/." "$new/root"
esac
trap '"$@" rm --all --force >/dev/null 2>&1; "$@" rmi --all --force >/dev/null 2>&1' EXIT
image=$("$@" pull --quiet "$source") &&
"$@" image inspect --format '{{range .Config.Env}}{{.}}{{printf "%c" 0}}{{end}}' "$image" \\
    >"$new/env" &&
made=$("$@" create --network none "$image" none) &&
"$@" export --output "$new/tar" "$made" &&
mkdir "$new/root" && tar -xf "$new/tar" -C "$new/root" --anchored --exclude 'dev/*' &&
rm "$new/tar"
"""


class Runtime:
    """`state` is a folder that it may fill."""

    is_root_inside = False

    def __init__(self, request: ContainerRequest, state: bytes) -> None:
        self.request, self.state = request, state

    def prepare(self) -> dict[bytes, bytes]:
        """Returns the variables that it needs."""
        raise NotImplementedError

    def source_for_folder(self, path: bytes) -> bytes:
        """What to fetch for an unpacked image; empty if it runs as it is."""
        return b""

    def source_for_file(self, path: bytes, start: bytes) -> bytes:
        """What to fetch for an image file that begins with `start`; empty if it runs as it is."""
        if start[257:262] == b"ustar":
            return b"archive:" + path
        packers = (name for name, magic in _COMPRESSORS.items() if start.startswith(magic))
        return next((name + b":" + path for name in packers), b"")

    def fetch_command(self, source: bytes) -> list[bytes]:
        raise NotImplementedError

    def run_command(self, image: bytes, mounts: Sequence[MountRequest]) -> list[bytes]:
        raise NotImplementedError

    def _fetch(self, unpack: bytes, source: bytes, runtime: list[bytes]) -> list[bytes]:
        return [b"/bin/sh", b"-c", _FETCH % unpack, b"fetch", source, self.request.cached, *runtime]


class Apptainer(Runtime):
    def prepare(self) -> dict[bytes, bytes]:
        return dict.fromkeys((b"APPTAINER_TMPDIR", b"APPTAINER_CACHEDIR"), self.state)

    def source_for_file(self, path: bytes, start: bytes) -> bytes:
        if start[32:41] == b"SIF_MAGIC" and not os.access("/dev/fuse", os.R_OK | os.W_OK):
            return path  # It cannot be mounted.
        return super().source_for_file(path, start)

    def fetch_command(self, source: bytes) -> list[bytes]:
        return self._fetch(_APPTAINER_UNPACK, source, [self.request.program])

    def run_command(self, image: bytes, mounts: Sequence[MountRequest]) -> list[bytes]:
        words = b"--quiet exec --cleanenv --no-eval --no-mount home,tmp,cwd --pwd /".split()
        words.append(b"--userns")  # What a setuid installation makes cannot be joined.
        words += {"nvidia": [b"--nv"], "amd": [b"--rocm"]}.get(self.request.gpu_vendor, [])
        return [self.request.program, *words, *_mount_options(mounts), image, *HOLDER]


class Podman(Runtime):
    # Its own way to keep the user's id needs subordinate ids, and leaves files that have them.
    is_root_inside = True

    def prepare(self) -> dict[bytes, bytes]:
        # Its usual locks are a pool for each user, to which a killed Podman returns nothing.
        os.makedirs(self.state + b"/config/containers")
        write_file(self.state + b"/config/containers/containers.conf", b'engine.lock_type="file"\n')
        # With no way to the user's systemd, it cannot be moved out of the task's cgroup.
        return {b"XDG_RUNTIME_DIR": self.state, b"XDG_CONFIG_HOME": self.state + b"/config"}

    def source_for_folder(self, path: bytes) -> bytes:
        # It cannot lay an overlay on files whose owner it has no id for, or whose path has one
        # of a mount's separators, so it gets a copy.
        found = os.stat(path)
        is_own = (found.st_uid, found.st_gid) == (os.geteuid(), os.getegid())
        is_plain = not re.search(rb'[\\:,"]', path + os.path.realpath(path))
        return b"" if is_own and is_plain else b"folder:" + path

    def source_for_file(self, path: bytes, start: bytes) -> bytes:
        return super().source_for_file(path, start) or b"sif:" + path

    def _command(self) -> list[bytes]:
        return [
            self.request.program,
            *(b"--root", self.state + b"/storage", b"--tmpdir", self.state + b"/tmp"),
            *b"--storage-driver vfs --storage-opt vfs.ignore_chown_errors=true".split(),
            *b"--cgroup-manager cgroupfs --events-backend none --log-level fatal".split(),
        ]

    def _own_account(self) -> list[MountRequest]:
        """Many programs fail if their user has no name. Apptainer sees to that by itself."""
        try:
            entry = ":".join(map(str, pwd.getpwuid(os.geteuid())))
        except KeyError:
            return []
        write_file(self.state + b"/passwd", os.fsencode(f"root:x:0:0::/root:/bin/sh\n{entry}\n"))
        return [(self.state + b"/passwd", b"/etc/passwd", True)]

    def fetch_command(self, source: bytes) -> list[bytes]:
        return self._fetch(_PODMAN_UNPACK, source, self._command())

    def run_command(self, image: bytes, mounts: Sequence[MountRequest]) -> list[bytes]:
        words = (
            b"run --interactive --read-only --log-driver none --cgroups no-conmon --network host "
            b"--pid host --ipc host --uts host --security-opt label=disable --volume /dev:/dev"
        ).split()
        if self.request.gpu_vendor == "nvidia":
            words += (b"--device", b"nvidia.com/gpu=all")  # for the driver's libraries
        if not any(target in (b"/etc", b"/etc/passwd") for _, target, _ in mounts):
            mounts = [*self._own_account(), *mounts]
        root = (b"--rootfs", image + b":O")  # An overlay takes the mount points.
        return [*self._command(), *words, *_mount_options(mounts), *root, *HOLDER]


def _mount_options(mounts: Sequence[MountRequest]) -> list[bytes]:
    """Both read a mount as a line of CSV."""
    words = []
    for source, target, is_read_only in mounts:
        fields = [b"type=bind", b"src=" + source, b"dst=" + target] + [b"ro"] * is_read_only
        words += [b"--mount", b",".join(b'"%s"' % field.replace(b'"', b'""') for field in fields)]
    return words


def own_ids_command(holder: int) -> list[bytes]:
    """A second holder, below the first one's user namespace, in which the user is not root."""
    enter = b"nsenter --target %d --user --preserve-credentials" % holder
    unshare = b"unshare --map-user=%d --map-group=%d" % (os.geteuid(), os.getegid())
    return [*enter.split(), *unshare.split(), *HOLDER]
