"""The shell's lines that start JupyterLab in a task, where only the owner's tunnels reach it."""

from hpcnode.protocol.steps import TunnelEnd

END = TunnelEnd("socket", name="jupyter.sock")
# Through the descriptor, the sockets' addresses are short wherever the scratch folder is.
PREPARE = """\
command -v jupyter-lab >/dev/null || {
    echo "hpcnode: jupyter-lab is not on the PATH on $HPCNODE_NODE." \\
        "Activate an environment that has JupyterLab, or: pip install jupyterlab" >&2
    exit 127
}
exec 9<"$HPCNODE_SCRATCH"
export JUPYTER_RUNTIME_DIR=/proc/$$/fd/9/jupyter"""
# A port other than the default in the user's settings would make Jupyter refuse a socket.
COMMAND = f"""\
jupyter-lab --no-browser --allow-root -y --log-level=WARN --port=8888 \\
    --sock=/proc/self/fd/9/{END.name} --sock-mode=0600 --KernelManager.transport=ipc"""
