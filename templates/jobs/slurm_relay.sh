# shellcheck shell=bash
# Runs Slurm's commands on the host for a container, so that they match the host's Slurm, C library and
# authentication. It is a process of the user's, reached only through a folder that no one else can enter.
# The other end is in_image/running/slurm_client.py.

# start_relay PARENT OWNER COMMAND…: makes the folder under PARENT, and adds to `mounts`. The relay lasts as long as
# the process OWNER. COMMAND prints the path of the entry script, which starts this image on a node.
start_relay() {
    local folder name
    [[ $1 != *[,:]* ]] && command -v sbatch >/dev/null && folder=$(mktemp -d "$1/envkit-slurm.XXXXXX") || return 0
    mkfifo "$folder/bell"
    printf '%s\0' "$folder" "${@:3}" >"$folder/host"
    printf '%s\n' '#!/opt/venv/bin/python -ISB' 'import sys' 'sys.path.insert(0, "/opt/envkit-task/code")' \
        'from inside.running.slurm_commands import main' 'sys.exit(main())' >"$folder/command"
    chmod u+x "$folder/command"
    mounts+=("$folder:/opt/envkit-slurm")
    for name in sbatch srun squeue scontrol scancel sacct sinfo; do
        if command -v "$name" >/dev/null; then mounts+=("$folder/command:/usr/local/bin/$name:ro"); fi
    done
    # In a session of its own it misses the terminal's signals. It must not hold the task's output open either.
    setsid --fork /bin/bash -c "$(declare -f serve answer); serve \"\$@\"" envkit-slurm-relay "$folder" "$2" \
        3<>"$folder/bell" </dev/null >/dev/null 2>&1
}

serve() {
    local request
    # Slurm signals every process of a task, and the command's handler may then call scontrol.
    trap : TERM INT HUP USR1 USR2
    while kill -0 "$2" && [[ -p $1/bell ]]; do
        read -r -t 1 -u 3
        for request in "$1"/*.ready; do
            if [[ -e $request ]] && rm "$request"; then answer "${request%.ready}" 3>&- & fi
        done
    done
    rm -rf "$1"
}

answer() {
    local command watcher signal status interrupted=1
    trap 'interrupted=1' TERM INT HUP USR1 USR2
    # Opened for writing too, a pipe does not wait for a caller that may be gone.
    # shellcheck disable=SC2094
    exec 4<>"$1/signals" 5<"$1/signals" 4<>"$1/status"
    set -m
    /bin/bash "$1/script" <"$1/in" >"$1/out" 2>"$1/err" 4>&- 5<&- &
    command=$!
    (
        trap '' TERM INT HUP USR1 USR2
        while read -r -u 5 signal; do kill -s "$signal" "$command"; done
        kill "$command"
    ) 4>&- &
    watcher=$!
    while ((interrupted)); do
        interrupted=0
        wait "$command"
        status=$?
    done
    kill -s KILL "$watcher"
    echo "$status" >&4
    rm -rf "$1"
}
