#!/usr/bin/env bash
# Runs on each worker of a TPU VM, in the home folder, where uploads arrive as flaxcls-*. gcloud
# repeats a command whose connection drops, so every action is safe to repeat.
# shellcheck disable=SC2329  # the actions are called by name
set -euo pipefail
export LC_COLLATE=C

root=$HOME/flaxcls-launch
work=$root/work # where jobs run
job=$root/job   # the latest job's id, pid, logs and status

decline() { echo "$*" >&2; exit 3; }

# A job holds this lock for as long as it lives. Unlike a pid, it cannot outlast a reboot.
is_running() { ! flock --shared --nonblock "$root/lock" true; }

# Changes wait for each other: an earlier connection's may still be going on.
take_turn() { exec 8>"$root/turn"; flock 8; }

do_install() { # EXTRAS
  take_turn
  if is_running; then decline "A job is running. Stop it before installing."; fi
  cd "$root"
  rm -rf source && mkdir source && tar -xzf ~/flaxcls-source.tgz -C source
  # uv supplies a Python that is new enough, which the VM's may not be.
  [[ -x tools/bin/uv ]] || python3 -m pip install --quiet --upgrade --target tools uv
  [[ -x venv/bin/python ]] || tools/bin/uv venv --quiet --python 3.12 venv
  tools/bin/uv pip install --quiet --python venv/bin/python --reinstall-package flaxcls \
    "./source[$1]"
}

do_start() { # ID
  take_turn
  if [[ $(cat "$job/id" 2>/dev/null) == "$1" ]]; then
    rm -f ~/flaxcls-environment
    return
  fi
  [[ -x $root/venv/bin/flaxcls ]] || decline "flaxcls is not installed."
  exec 9>"$root/lock"
  flock --wait 1 9 || decline "A job is already running."
  unpack_inputs
  if [[ -d $job ]]; then cat "$job/stderr" "$job/stdout" >>"$root/earlier.log"; fi
  rm -rf "$job" && mkdir "$job"
  touch "$job/stdout" "$job/stderr"
  cp ~/flaxcls-command "$job/command"
  cp -p ~/flaxcls-environment "$job/environment"
  echo "$1" >"$job/id"
  # Its own session, with no tie to the connection. It inherits the lock.
  setsid bash "$0" supervise </dev/null >"$job/stdout" 2>>"$job/stderr" 8>&- &
  rm -f ~/flaxcls-environment
}

do_supervise() {
  local words variables status=0
  mapfile -d '' words <"$job/command"
  mapfile -d '' variables <"$job/environment"
  rm "$job/environment"
  trap : TERM # a shutdown signals every process, and the job's status must still be recorded
  trap '' HUP # which follows at once, while the job is saving; the job inherits this
  (
    echo "$BASHPID" >"$job/pid"
    cd "$work"
    unset LC_COLLATE
    set -- "$root/venv/bin/flaxcls" "${words[@]}" # first, as a variable may be named `root`
    export PYTHONUTF8=1 PYTHONDONTWRITEBYTECODE=1 "${variables[@]}"
    exec "$@"
  ) || status=$?
  echo "$status" >"$job/status"
}

do_status() {
  local state=none
  if is_running; then
    state=running
  elif [[ -d $job ]]; then
    state=$(cat "$job/status" 2>/dev/null) || state=143 # no status: the worker rebooted
    if [[ $state != 0 && -e $job/stopped ]]; then state=stopped; fi
    if [[ $state == 143 ]]; then state=interrupted; fi
  fi
  echo "flaxcls-job $state $(cat "$job/id" 2>/dev/null)"
}

do_follow() { # tail's first line
  flock --shared "$root/lock" true &
  tail -n "$1" --follow --sleep-interval=0.1 --pid=$! "$job/stderr"
}

do_stop() {
  is_running || return 0
  touch "$job/stopped"
  until [[ -s $job/pid ]] || ! is_running; do sleep 0.1; done
  kill -TERM "$(cat "$job/pid")" 2>/dev/null || true
  flock --shared --wait 300 "$root/lock" true || decline "The job ignores SIGTERM."
}

do_output() { cat "$job/stdout"; }
do_log() { cat "$root/earlier.log" "$job/stderr" "$job/stdout" 2>/dev/null || true; }

# Files are listed as "TIME PATH", so that one that a job rewrites counts as the job's.
list_files() { (cd "$1" && find . -type f -printf '%T@ %p\0' | sort -z); }
paths() { cut -z -d ' ' -f 2- | sort -z; }
files_not_in() { list_files "$work" | comm -z -23 - <(cd "$root" && sort -z "$@"); }

# With the folders that this empties.
remove_files() (
  cd "$work"
  while IFS= read -r -d '' path; do
    rm "$path"
    rmdir -p "${path%/*}" 2>/dev/null || true
  done
)

unpack_inputs() {
  local new=$root/inputs clash
  rm -rf "$new" && mkdir "$new"
  tar -xzf ~/flaxcls-inputs.tgz -C "$new"
  clash=$(comm -z -12 <(list_files "$new" | paths) <(files_not_in uploaded | paths) | tr '\0' ' ')
  [[ -z $clash ]] || decline "The upload would replace what a job wrote here: ${clash:0:200}"
  list_files "$work" | comm -z -12 - "$root/uploaded" | paths | remove_files
  list_files "$new" >"$root/uploaded"
  cp -a --link --remove-destination "$new/." "$work"
}

do_pack() {
  take_turn
  files_not_in uploaded >"$root/packed"
  paths <"$root/packed" | tar -czf ~/flaxcls-results.tgz -C "$work" --null -T -
}

do_fetched() { cp "$root/packed" "$root/fetched"; }

do_idle() {
  if is_running; then decline "A job is running."; fi
  (($(files_not_in uploaded fetched | wc -c) == 0)) || decline "Some files have not been fetched."
}

mkdir -p "$work"
touch "$root/uploaded" "$root/fetched"
"do_$1" "${@:2}"; exit # on one line, since an installation may replace this file meanwhile
