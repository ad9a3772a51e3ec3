# shellcheck shell=bash
# This machine's half of a job: packing, starting, watching and fetching it. See also worker.sh.

job=''     # running, stopped, interrupted, none, or an exit status
job_id=''  # the token of the command that started it, and a suffix
sending='' # the workers may hold --env's values, which no job has taken
results='' # the folder that was fetched into

# Tracked files of the package alone, so that no key, data set or environment travels by accident.
pack_source() {
  local file files=() root=${launch%/*} parts=(pyproject.toml README.md 'LICENSE*' flaxcls configs)
  while IFS= read -r -d '' file; do
    [[ ! -e $root/$file ]] || files+=("$file")
  done < <(git -C "$root" ls-files -z -- "${parts[@]}")
  ((${#files[@]})) || fail "$root is not a git clone of flaxcls."
  file=$(git -C "$root" ls-files --others --exclude-standard -- "${parts[@]}")
  [[ -z $file ]] || say "Not installed, since git does not track them: ${file//$'\n'/, }"
  printf '%s\0' "${files[@]}" >"$scratch/files"
  archive source -C "$root" --null -T "$scratch/files"
  cp "$launch/tpu/worker.sh" "$scratch/flaxcls-worker.sh" || exit
}

pack_inputs() {
  ((${#inputs[@]})) || inputs=(-T /dev/null)
  archive inputs --exclude={.git,.env,'.env.*',.venv,__pycache__,.DS_Store} "${inputs[@]}"
  local variable
  for variable in "${variables[@]}"; do
    [[ ${variable%%=*} =~ ^[A-Za-z_][A-Za-z0-9_]*$ ]] || refuse "--env takes NAME or NAME=VALUE."
    if [[ $variable != *=* ]]; then
      variable=$variable=$(printenv "$variable") || refuse "${variable%=} is not set."
    fi
    printf '%s\0' "$variable"
  done >"$scratch/flaxcls-environment"
  chmod 600 "$scratch/flaxcls-environment"
}

# Links are followed, for the Hub's cache is made of them. macOS would add its own ._ files.
archive() {
  COPYFILE_DISABLE=1 execute tar -czhf "$scratch/flaxcls-$1.tgz" "${@:2}" ||
    fail "Cannot pack the $1."
}

remote() { connect "$1" "$(quote bash flaxcls-worker.sh "${@:2}")"; }

# For questions that a VM without flaxcls answers with silence.
ask() { connect "$1" "test ! -f flaxcls-worker.sh || bash flaxcls-worker.sh $2"; }

# Retries a passing failure, but not on a lost VM, nor when a worker declines with status 3.
persist() {
  local tries=5
  while :; do
    "$@"
    case $? in 0) return 0 ;; 3) return 1 ;; esac
    ((--tries)) || return
    pause
    if look && is_lost; then return 1; fi
  done
}

install_flaxcls() {
  say "Installing flaxcls on $name."
  persist copy all "$scratch"/flaxcls-{worker.sh,source.tgz} "$name:" &&
    persist remote all install "$extras" >&2
}

# The words travel in a file, separated by NULs, so no shell ever reads them as code.
start_job() {
  local line=("$verb")
  if trains "$verb"; then line+=(--config.train.platform=tpu); fi
  if is_slice && spans_hosts "$verb"; then line+=(--distributed); fi
  line+=("${words[@]}")
  printf '%s\0' "${line[@]}" >"$scratch/flaxcls-command" || exit
  say "Starting: $(quote flaxcls "${line[@]}")"
  sending=1
  persist copy all "$scratch"/flaxcls-{command,environment,inputs.tgz} "$name:" &&
    persist remote all start "$token.$$.$RANDOM" >&2 && sending=
}

# Sums up the workers' reports in $job. One host's end makes the others abort, so causes come first.
read_job() {
  local reports state
  reports=$(ask all status 2>"$scratch/errors") || { tail -n 5 "$scratch/errors" >&2; return 1; }
  for state in running stopped 2 interrupted '[1-9][0-9]*' 0; do
    read -r _ job job_id <<<"$(grep "^flaxcls-job $state " <<<"$reports" | tail -n 1)"
    [[ $job ]] && return
  done
  job=none
}

# Follows the log until the job ends. Fails if the VM is lost or stopped first.
watch_job() {
  local first=+1 failures=0
  while :; do
    remote all follow "$first" >&2 &
    await $!
    first=10
    if read_job; then
      [[ -z $dry_run ]] || job=0
      [[ $job == running ]] || return 0
      failures=0
    elif look && { is_lost || [[ $vm == STOPPED ]]; }; then
      return 1
    elif ((++failures == 20)); then
      keep=1
      fail "$name does not answer. Its job may well be running: repeat this command to rejoin it."
    fi
    say "The connection dropped. Reconnecting."
    pause
  done
}

show_results() {
  persist remote_output && { [[ $dry_run ]] || cat "$scratch/output"; }
}

remote_output() { remote all output >"$scratch/output"; }

job_status() {
  case $job in
    stopped | interrupted) return 143 ;;
    none) return 1 ;;
    *) return "$job" ;;
  esac
}

# Always a new folder, since an earlier one may be the only copy of an earlier run.
make_results_folder() {
  [[ $results ]] && return
  local base=${into:-runs/$name} folder number=1
  folder=${base%/}
  while [[ -e $folder ]]; do folder=${base%/}.$((++number)); done
  [[ $folder == /* ]] || folder=$PWD/$folder
  execute mkdir -p "$folder" && results=$folder
}

# Worker 0 has all the files: a slice may only write to a bucket.
fetch_from_vm() {
  local logs=$scratch/logs
  make_results_folder && execute mkdir -p "$logs" &&
    persist connect all "bash flaxcls-worker.sh log" --output-directory="$logs" &&
    persist remote 0 pack >&2 &&
    persist copy 0 "$name:flaxcls-results.tgz" "$scratch/" &&
    execute tar -xzf "$scratch/flaxcls-results.tgz" -C "$results" &&
    execute cp -R "$logs" "$results/" &&
    persist remote 0 fetched >&2 &&
    say "Fetched $name's logs and files into $results"
}

fetch_from_bucket() {
  make_results_folder && retry 3 download "$1" "$results/" && say "Downloaded $1 into $results"
}
