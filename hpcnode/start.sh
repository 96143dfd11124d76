#!/bin/sh
# The `hpcnode` command. It is a shell script because PYTHONHOME or PYTHONPATH can break a Python
# before its first line. The shims and the one-file builds begin with a copy of the next part.

# Save the environment as the kernel holds it, untouched by this shell. hpcnode puts it back.
{ set +aeuvx; } 2>/dev/null # bash takes these from SHELLOPTS
if [ "${_HPCNODE_SAVED%:*}" != $$ ]; then
    { _hpcnode_text=$(/usr/bin/base64 -w 120000); } 2>/dev/null </proc/self/environ
    if [ ${#_hpcnode_text} -gt 120000 ]; then # there may be no room for long values twice
        unset $(LC_ALL=C /bin/sed -Ezn '/^(LD_|\w*PATH=)/d; s/^([A-Za-z]\w*)=.{999}.*/\1/p' \
            /proc/$$/environ | /usr/bin/tr '\0' ' ') _hpcnode_count
    fi
    _hpcnode_count=0
    for _hpcnode_part in $_hpcnode_text; do
        export "_HPCNODE_SAVED_$_hpcnode_count=$_hpcnode_part"
        _hpcnode_count=$((_hpcnode_count + 1))
    done
    export _HPCNODE_SAVED=$$:$_hpcnode_count
    unset _hpcnode_text _hpcnode_part PYTHONEXECUTABLE __PYVENV_LAUNCHER__
fi
# End of saving.

_hpcnode_bin=$0
[ -L "$0" ] && _hpcnode_bin=$(PATH=/usr/bin:/bin:$PATH readlink -f -- "$0")
case $_hpcnode_bin in
*/*) _hpcnode_bin=${_hpcnode_bin%/*} ;;
*) _hpcnode_bin=. ;;
esac

# The installer wrote its Python into that file's first line. Where the path is long or has spaces,
# some name a shell there, and the second line is: 'exec' PYTHON "$0" "$@"
{ read -r _hpcnode_python && read -r _hpcnode_line; } <"$_hpcnode_bin/.hpcnode" || exit 1
_hpcnode_python=${_hpcnode_python#??}
case ${_hpcnode_python##*/} in
sh)
    _hpcnode_line=${_hpcnode_line#* }
    case $_hpcnode_line in
    [/\']* | \"/*) eval "_hpcnode_python=${_hpcnode_line%' "$0"'*}" ;;
    *) _hpcnode_python=$_hpcnode_bin/python3 ;; # an environment that can be moved
    esac
    ;;
*' '*) _hpcnode_python=${_hpcnode_python% -*} ;; # pipx adds an option
esac
[ -x "$_hpcnode_python" ] || _hpcnode_python=$_hpcnode_bin/python3

# The system's Python needs the system's libraries. One from a module may need the module's.
for _hpcnode_system in /usr/bin/python3 /usr/bin/python3.1[1-9]; do
    [ "$_hpcnode_python" -ef "$_hpcnode_system" ] && [ -z "$LD_PRELOAD" ] && unset LD_LIBRARY_PATH
done
exec "$_hpcnode_python" -I -X utf8 -X "hpcnode_file=$0" "$_hpcnode_bin/.hpcnode" "$@"
