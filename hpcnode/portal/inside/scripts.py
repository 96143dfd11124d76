"""What an interactive job runs. Its server listens only in the private scratch folder."""

from typing import Literal

from hpcnode.client.inside import jupyter
from hpcnode.protocol.steps import TunnelEnd

Kind = Literal["notebook", "terminal", "desktop"]

KIND_TERM = "hpcnode.interactive"  # a free term of the job, by which the pages know it
VNC_END = TunnelEnd("socket", name="vnc.sock")
NOTEBOOK_SECRETS = "jupyter-secrets"  # in the scratch folder: its path, and its token

_LOG_IN = """\
#!/bin/bash
# As at a login, so that modules and environments are found.
job_path=$PATH
[ -r /etc/profile ] && . /etc/profile
for profile in ~/.bash_profile ~/.bash_login ~/.profile; do
    [ -r "$profile" ] && { . "$profile"; break; }
done
PATH=$PATH:$job_path"""

_NOTEBOOK = f"""\
{jupyter.PREPARE}
# Neither secret may show in a list of processes, or in the job's output.
secret() {{ od -An -N16 -tx1 /dev/urandom | tr -d ' \\n'; }}
base=$(secret) settings=$HPCNODE_SCRATCH/jupyter-settings
export JUPYTER_TOKEN=$(secret) JUPYTER_CONFIG_PATH=$settings:$JUPYTER_CONFIG_PATH
unset JUPYTER_TOKEN_FILE
mkdir -p "$settings"
printf '{{"ServerApp": {{"base_url": "/%s/"}}}}' "$base" >"$settings/jupyter_server_config.json"
printf 's/%s/.../g\\n' "$base" "$JUPYTER_TOKEN" >"$settings/hide.sed"
echo "$base $JUPYTER_TOKEN" >"$HPCNODE_SCRATCH/{NOTEBOOK_SECRETS}"
set -o pipefail
{jupyter.COMMAND} \\
    2>&1 | sed -uf "$settings/hide.sed" >&2"""

_DESKTOP = f"""\
command -v Xvnc >/dev/null || {{
    echo "hpcnode: Xvnc is not on the PATH on $HPCNODE_NODE. Ask an administrator to install" \\
        "TigerVNC's server: tigervnc-standalone-server, or tigervnc-server-minimal." >&2
    exit 127
}}
# The display admits only those who can read this cookie.
export XAUTHORITY=$HPCNODE_SCRATCH/xauthority
printf '\\377\\377\\0\\0\\0\\0\\0\\022MIT-MAGIC-COOKIE-1\\0\\020' >"$XAUTHORITY"
head -c 16 /dev/urandom >>"$XAUTHORITY"
read -r display < <(exec Xvnc -displayfd 8 -auth "$XAUTHORITY" -nolisten tcp -nolisten unix \\
    -noreset -geometry 1200x680 -depth 24 -AlwaysShared -SecurityTypes None -rfbport -1 \\
    -rfbunixpath /proc/self/fd/9/{VNC_END.name} -rfbunixmode 0600 \\
    8>&1 9<"$HPCNODE_SCRATCH" &>"$HPCNODE_SCRATCH/Xvnc.log") || {{
    echo "hpcnode: Xvnc did not start on $HPCNODE_NODE. It must be TigerVNC's. It said:" >&2
    head "$HPCNODE_SCRATCH/Xvnc.log" >&2
    exit 1
}}
export DISPLAY=:$display
if manager=$(command -v openbox xfwm4 icewm fluxbox metacity mwm); then
    "${{manager%%$'\\n'*}}" &>/dev/null &
else
    echo "hpcnode: $HPCNODE_NODE has no window manager, such as openbox," \\
        "so windows cannot be moved or resized." >&2
fi"""


def script_of(kind: Kind, command: str) -> str:
    """`command` is a desktop's program, or else what runs first."""
    if kind == "terminal":
        return f"#!/bin/sh\n{command}\nexec sleep infinity\n"
    parts = (command, _NOTEBOOK) if kind == "notebook" else (_DESKTOP, command)
    return "\n\n".join([_LOG_IN, *filter(None, parts)]) + "\n"
