#!/bin/sh
# hpcnode with its own Python. A compressed tar archive follows this script. It is unpacked once
# for each user, into the first of three folders that is that user's own.

# @SAVING@
PATH=/usr/bin:/bin:$PATH
[ -z "$LD_PRELOAD" ] && unset LD_LIBRARY_PATH
unset TAR_OPTIONS GZIP

# Whoever owns a folder on the way could swap the program, so each one is checked.
own() {
    [ -d "$1" ] || mkdir -m 700 "$1" 2>/dev/null
    [ -d "$1" ] && [ -O "$1" ]
}

unpack() (
    umask 077
    draft=$(mktemp -d "$1.XXXXXX" 2>/dev/null) || exit 1
    trap 'rm -rf "$draft"' EXIT
    trap 'exit 130' HUP INT TERM
    tail -n +@LINE@ "$0" | tar -xzf - --no-same-owner -C "$draft" || exit 1
    sync -f "$draft" 2>/dev/null
    # The folder appears whole or not at all. Of several first starts at once, one wins.
    mv -T "$draft" "$1" 2>/dev/null || [ -x "$1/bin/python3" ]
)

start() {
    own "$1" && [ ! -L "$1" ] || return
    _hpcnode_tree=$1/@DIGEST@
    shift
    [ -d "$_hpcnode_tree" ] || unpack "$_hpcnode_tree" || return
    [ -x "$_hpcnode_tree/bin/python3" ] || return
    exec "$_hpcnode_tree/bin/python3" -I -X utf8 -X "hpcnode_file=$0" -m hpcnode "$@"
}

[ -O "$XDG_CACHE_HOME" ] && start "$XDG_CACHE_HOME/hpcnode" "$@"
[ -O "$HOME" ] && own "$HOME/.cache" && start "$HOME/.cache/hpcnode" "$@"
start "/var/tmp/hpcnode-cache-$(id -u)" "$@"
echo "hpcnode: $0 cannot unpack itself into ~/.cache or /var/tmp." >&2
echo "Check that it was copied whole, or set XDG_CACHE_HOME to a folder of yours that has room and may hold programs." >&2
exit 1
