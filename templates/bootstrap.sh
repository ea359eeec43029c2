# From a static busybox to a Python that can run `inside.rendered`, with no base image and no package manager.
#   sh bootstrap.sh PREFIX                  PREFIX is a writable copy of this folder
#   sh bootstrap.sh fetch SHA256 ORIGIN PATH OUT
set -eu

# listed NAME TEXT: the addresses that the words NAME=URL give.
listed() {
    printf '%s\n' "$2" | sed -e "1s/^$(printf '\357\273\277')//" -e '/^[[:space:]]*#/d' |
        tr -s ' \t\r' '\n' | sed -n "s|^$1=||p"
}

# As in inside/rendered/download.py: a secret replaces a build argument, which replaces the default.
# busybox checks no certificate, so over HTTPS it gets no login, no query and no secret address.
addresses() {
    listed "$1" "$(cat /run/secrets/mirrors 2>/dev/null)" | grep -iv '^https:' && return
    for text in "${ENVKIT_MIRRORS:-}" "$(cat "$ENVKIT_ADDRESSES")"; do
        listed "$1" "$text" | sed -e '/^http:/!{s|://[^/]*@|://|;s|?.*||}' | grep '' && return
    done
    return 0
}

has_hash() { [ -f "$2" ] && [ "$(sha256sum <"$2")" = "$1  -" ]; }

# join ADDRESS PATH: a query, such as a token, stays at the end.
join() {
    start=${1%%\?*}
    printf '%s/%s%s' "${start%/}" "$2" "${1#"$start"}"
}

# fetch_from ADDRESS PATH. Messages name only the host, since the rest of an address may be secret.
fetch_from() {
    for pause in 0 2; do
        sleep $pause
        if problem=$(timeout 600 wget -q -O "$out" "$(join "$1" "$2")" 2>&1); then
            has_hash "$sha256" "$out" && return
            problem="its sha256 is $(sha256sum <"$out" | cut -c-64), not $sha256"
            break
        fi
        case $problem in
        *"HTTP/1."?" 404"* | *"HTTP/1."?" 410"*) gone=yes && break ;;
        *"HTTP/1."* | *"can't connect"*) ;;
        *) problem="it cannot be reached, or its URL is not valid" ;;
        esac
    done
    problems="$problems
  $(printf '%s\n' "$1" | sed -e 's|^[a-z]*://||' -e 's|.*@||' -e 's|[/?#].*||'): $problem"
    return 1
}

# ask ARCHIVE QUESTION: the snapshot archive's answer, with one JSON object on each line.
ask() { timeout 600 wget -q -O - "$(join "$1" "mr/binary/$2")" 2>/dev/null | tr -d ' \n' | tr '}' '\n'; }

# As in inside/common/locations.py: at the pin's date, or else under the file's SHA-1.
fetch_archived() {
    date=$({ addresses "date:$sha256" && addresses date; } | head -n 1)
    [ -n "$date" ] && fetch_from "$1" "archive/$origin/$date/$path" && return
    IFS=_ read -r name version architecture <<END
$(basename "$path" .deb)
END
    for whole in $(ask "$1" "$name/" | sed -n 's/.*"binary_version":"\([^"]*\)".*/\1/p' | sort -u); do
        [ "${whole#*:}" = "$version" ] || continue
        for sha1 in $(ask "$1" "$name/$whole/binfiles" |
            sed -n "/\"architecture\":\"$architecture\"/"'s/.*"hash":"\([0-9a-f]*\)".*/\1/p'); do
            fetch_from "$1" "file/$sha1" && return
        done
    done
    return 1
}

fetch() {
    sha256=$1 origin=$2 path=$3 out=$4 problems= gone=
    set -f # An address may hold ? or *.
    has_hash "$sha256" "$out" && return
    carried=$(dirname "$0")/packages/$sha256
    has_hash "$sha256" "$carried" && cp "$carried" "$out" && return
    for base in $(addresses "$origin"); do
        fetch_from "$base" "$path" && return
    done
    if [ -n "$gone" ]; then
        for archive in $(addresses debian-snapshot); do
            fetch_archived "$archive" && return
        done
        problems="$problems
  If the pin is gone, run \`envkit lock STACK --upgrade-package NAME\` and render again."
    elif [ -n "$problems" ]; then
        problems="$problems
  For a Debian mirror that needs HTTPS or a login, name it under [mirrors] in envkit's config and render again."
    fi
    printf 'error: Cannot fetch %s:%s\n' "$path" "${problems:-
  There is no address for $origin. Name one under [mirrors] in the config of envkit, and render again.}" >&2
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
rm -rf "$prefix/packages" "$prefix/debs" "$system/usr/share/doc" "$system/usr/share/locale" "$system/usr/share/man"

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
python3 -c "import sys; sys.path.append('$prefix'); import inside.rendered.__main__, inside.rendered.enter"
