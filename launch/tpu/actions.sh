# shellcheck shell=bash
# One function for each action of tpu.sh.

action_run() {
  require_type
  read_command "$@"
  [[ -z $missing || $adopt ]] || refuse "There is no $missing here."
  require_safe_output
  pack_source
  pack_inputs
  # The label is a digest of the command, so repeating it rejoins its own VM and no other.
  choose_token "run-$(digest "$PWD" "$@")"
  must_look
  if exists; then rejoin; fi
  claimed=1
  say "If this script is cut off, $name runs on and is billed. Repeat the command to rejoin it."

  restarted=0
  until attempt; do
    ((restarted++ < restarts)) ||
      fail "Gave up after $restarts restarts. Repeat the command to go on."
    say "Restart $restarted of $restarts."
  done
  conclude
}

rejoin() {
  [[ $owner == "$token" || $adopt ]] ||
    refuse "$name exists, and this command did not create it. Choose another name, or add" \
      "--adopt to use it and delete it afterwards."
  billed=1
  require_safe_output
  if [[ $vm == READY ]]; then
    persist read_job || is_lost || fail "$name does not answer."
    [[ $job != running || $job_id == "$token".* ]] || refuse "$name is running another job."
  fi
  [[ $owner == "$token" ]] || adopted=1
  if [[ $adopted || $vm && $job != none ]]; then used=1; fi
  [[ $job_id == "$token".* ]] || job='' # another job's success is not this one's
  say "Using the existing $name."
}

conclude() {
  local status=0
  show_results || { say "The job's output could not be shown. It is in the log."; status=1; }
  [[ $job == 0 ]] || say "The job did not finish: its status is $job."
  if [[ $keep ]]; then fetch_from_vm || status=1; fi
  release || status=1
  claimed='' billed=''
  # After the VM is gone, so that the download is not billed as TPU time.
  if [[ $job == 0 ]] && writes_to_bucket && ! fetch_from_bucket "$output"; then
    say "$output could not be downloaded. To try again: $(this_script fetch --from="$output")"
    status=1
  fi
  job_status && return "$status"
}

action_create() {
  require_type
  choose_token "create-$$-$RANDOM"
  must_look
  if exists; then refuse "$name already exists (${vm:-$request})."; fi
  claimed=1
  create_vm || fail "$name could not be created."
  wait_until_ready || fail "$name did not become ready: it is ${request:-${vm:-gone}}."
  claimed='' billed=1
}

action_install() {
  find_ready_vm
  pack_source
  install_flaxcls || fail "The installation failed."
}

action_start() {
  find_ready_vm
  read_command "$@"
  require_safe_output
  pack_inputs
  token=start
  start_job || fail "The job could not be started. Is flaxcls installed, and the VM idle?"
  say "To follow it: $(this_script logs)"
}

action_logs() {
  find_ready_vm
  persist read_job || fail "$name does not answer."
  [[ $job != none || $dry_run ]] || fail "No job has been started on $name."
  watch_job || fail "$name is ${vm:-gone}."
  show_results || fail "The job's output could not be shown."
  job_status
}

action_status() {
  choose_token status
  pretend READY
  must_look
  [[ $vm != READY ]] || { is_own && read_job; } || job=unknown
  [[ $dry_run ]] || printf '%s\n' "vm: ${vm:-none}" "request: ${request:-none}" "job: ${job:-none}"
}

action_stop() {
  find_ready_vm
  persist ask all stop >&2 || fail "The job could not be stopped."
}

action_fetch() {
  if [[ $from ]]; then
    fetch_from_bucket "$from" || fail "$from could not be downloaded."
    must_look
    [[ $vm == READY ]] || return 0
  fi
  find_ready_vm
  fetch_from_vm || fail "The results could not be fetched."
}

action_delete() {
  find_vm || { say "There is no $name in $zone."; return 0; }
  if [[ $vm && -z $force ]] && ! is_lost; then
    if [[ $vm != READY ]] || ! persist ask 0 idle >&2; then
      fail "$name may hold a running job or unfetched files. Stop and fetch, or add --force."
    fi
  fi
  delete_vm || fail "$name could not be deleted."
  billed=
}

find_vm() {
  choose_token dry-run
  billed=1 # until the list says otherwise
  pretend READY
  must_look
  billed=
  exists || return
  is_own || refuse "You did not create $name with these scripts, and other people's jobs and" \
    "files on it cannot be seen. Add --adopt if you mean it."
  billed=1
}

find_ready_vm() {
  find_vm || fail "There is no $name in $zone."
  [[ $vm == READY ]] || fail "$name is ${vm:-$request}."
}
