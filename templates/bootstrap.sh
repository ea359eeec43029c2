# From a static busybox to a Python that can run `inside.steps`, with no base image and no package manager.
#   sh bootstrap.sh PREFIX                  PREFIX is a writable copy of this folder
#   sh bootstrap.sh fetch SHA256 ORIGIN PATH OUT
set -eu

# As in inside/steps/download.py: a secret replaces a build argument, which replaces the default.
addresses() {
    for text in "$(cat /run/secrets/mirrors 2>/dev/null)" "${ENVKIT_MIRRORS:-}" "$(cat "$ENVKIT_ADDRESSES")"; do
        printf '%s\n' "$text" | sed -e "1s/^$(printf '\357\273\277')//" -e '/^[[:space:]]*#/d' |
            tr -s ' \t\r' '\n' | sed -n "s|^$1=||p" | grep . && return
    done
}

has_hash() { [ -f "$2" ] && [ "$(sha256sum <"$2")" = "$1  -" ]; }

fetch() {
    has_hash "$1" "$4" && return
    problems=
    for base in $(addresses "$2"); do
        for pause in 0 2; do
            sleep $pause
            if problem=$(timeout 600 wget -q -O "$4" "${base%/}/$3" 2>&1); then
                has_hash "$1" "$4" && return
                problem="its sha256 is $(sha256sum <"$4" | cut -c-64), not $1"
                break
            fi
        done
        problems="$problems
  $base: $problem"
    done
    printf 'error: Cannot fetch %s:%s\n' "$3" "$problems" | sed 's|://[^/ ]*@|://|g' >&2
    exit 255 # makes xargs stop
}

if [ "$1" = fetch ]; then
    shift
    fetch "$@"
    exit
fi

prefix=$1 cpu=$(uname -m)
case $cpu in x86_64) own=$prefix/amd64 ;; *) own=$prefix/arm64 ;; esac
system=$prefix/system
mkdir -p "$prefix/bin" "$system" "$prefix/debs"
"$own/busybox" --install -s "$prefix/bin"
export PATH="$prefix/bin" ENVKIT_ADDRESSES="${ENVKIT_ADDRESSES:-$prefix/addresses.txt}"

downloads=${ENVKIT_DOWNLOADS:-/run/downloads}
[ -d "$downloads" ] || downloads=$prefix/debs
awk -v folder="$downloads" '{ print $0, folder "/" $1 }' "$own/packages.txt" |
    xargs -n 4 -P 8 sh "$prefix/bootstrap.sh" fetch
while read -r sha256 _; do
    dpkg-deb -x "$downloads/$sha256" "$system"
done <"$own/packages.txt"
rm -r "$prefix/debs" "$system/usr/share/doc" "$system/usr/share/locale" "$system/usr/share/man"

# Programs start through their own loader, so they work whatever is, or comes to be, at /.
launcher() {
    printf '#!%s\nexec %s "$@"\n' "$prefix/bin/sh" "$2" >"$prefix/bin/$1"
    chmod +x "$prefix/bin/$1"
}
libraries=$system/lib/$cpu-linux-gnu:$system/usr/lib/$cpu-linux-gnu
loader=$(find "$system" -name 'ld-linux-*' -type f)
launcher loader "$loader --inhibit-cache --library-path $libraries"
launcher bash "$prefix/bin/loader $(find "$system" -path '*/bin/bash')"
launcher python3 "$prefix/bin/loader $system/usr/bin/python3 -I -u"
launcher step "$prefix/bin/python3 $prefix/step.py"

# Bytecode for the steps, which must match the time that the Nix store gives files.
find "$prefix" -name '*.py' -type f -exec touch -d @1 {} +
python3 -c "import sys; sys.path.append('$prefix'); import inside.steps.__main__, inside.steps.enter"
