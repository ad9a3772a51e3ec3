# shellcheck shell=bash
# The loop that resumes a job until it ends, and the clean-up that every exit goes through.

claimed='' # the VM is this command's to delete
used=''    # it may hold a job, or a job's files
adopted='' # it may hold files of other jobs too
billed=''  # the VM is someone's to delete later, so the user is reminded of it
awaited=''

# Succeeds when the job has ended for good, in success or not. Fails when it should be resumed.
attempt() {
  if [[ $job != running && $job != 0 ]] || is_lost; then
    if is_lost; then replace_vm || return; fi
    wait_until_ready || { explain_loss; return; }
    if ! install_flaxcls || ! { used=1; start_job; }; then
      must_look
      is_lost || fail "The job could not be started."
      explain_loss
      return
    fi
  fi
  watch_job || { explain_loss; return; }
  case $job in 0 | 2 | stopped) return 0 ;; esac
  pause # a preemption can end the job before the VM's state shows it
  must_look
  if is_lost; then explain_loss; return; fi
  [[ $job == interrupted ]] || return 0
  say "The job was interrupted."
  return 1
}

replace_vm() {
  if [[ $used ]] && writes_to_disk; then fail "$name is $vm. Delete it to start afresh."; fi
  if exists; then delete_vm || fail "The lost VM cannot be deleted."; fi
  used='' adopted='' job=''
  create_vm && return
  ((restarted)) || fail "$name could not be created."
  say "$name could not be created again. With --queued, it would wait for capacity."
  pause 10
  return 1
}

# Fails, so that the job is resumed, or exits where another VM would not help.
explain_loss() {
  job=
  if [[ $request == FAILED ]]; then
    ((restarted)) || fail "The request for $name FAILED: it expired, or cannot be met."
  elif [[ $vm == STOPPED ]]; then
    fail "$name has been stopped."
  elif [[ $used ]] && writes_to_disk; then
    fail "$name is ${vm:-gone}, and $output was on its disk."
  elif [[ -z $spot$preemptible && $vm$request =~ ^(DELETING)*$ ]]; then
    fail "Something else has deleted $name."
  fi
  say "$name was preempted or lost (${request:+request: $request, }VM: ${vm:-gone})."
  return 1
}

# Deletes the claimed VM, unless that could destroy results. Says so whenever it stays.
release() {
  retry 5 look || { warn_billed "gcloud cannot say whether it exists."; return 1; }
  if ! exists; then
    [[ -z $unconfirmed ]] || warn_billed "It is not listed, but its creation was cut short."
    return 0
  fi
  [[ $owner == "$token" || $adopted ]] || return 0
  if [[ $keep ]]; then
    warn_billed "It has been kept."
    return 0
  fi
  if [[ $used ]] && ! save_results && may_hold_only_copy; then
    warn_billed "It has been kept, since it may hold the only copy of results."
    return 1
  fi
  delete_vm || { warn_billed "It could not be deleted."; return 1; }
}

save_results() {
  [[ $vm == READY ]] && persist ask all stop >&2 && fetch_from_vm || return
  if [[ $job == 0 && ! -e $results/$output && -z $dry_run ]] && writes_to_disk; then
    say "The job succeeded, but $output is not among the fetched files."
    return 1
  fi
}

may_be_running() { [[ $used ]] && ! is_lost && { ! read_job || [[ $job == running ]]; }; }

may_hold_only_copy() {
  writes_to_disk || { ! is_lost && { [[ $adopted ]] || ! writes_to_bucket; }; }
}

leave() { # STATUS
  local status=$1
  trap 'warn_billed "The clean-up was interrupted."; rm -rf "$scratch"; exit 130' INT TERM
  trap '' HUP
  [[ -z $awaited ]] || end_process "$awaited"
  [[ -z $sending ]] || is_lost || connect all 'rm -f flaxcls-environment' >/dev/null 2>&1
  if [[ $claimed ]]; then
    # Ctrl-C also ends a `tee` that this writes to, and gcloud fails without a stderr.
    say "Cleaning up." || { : >/dev/tty && exec 2>/dev/tty; } || exec 2>/dev/null
    if ((status == 129)) && may_be_running; then keep=1; fi # a job outlives a closed terminal
    release || ((status)) || status=1
  elif [[ $billed && $status != 0 ]]; then
    warn_billed "This command has left it as it was."
  elif [[ $billed ]]; then
    say "$name is billed until you delete it: $(this_script delete)"
  fi
  rm -rf "$scratch"
  exit "$status"
}

# With its descendants: gcloud's ssh processes would go on printing.
end_process() {
  local child children
  children=$(pgrep -P "$1")
  kill "$1" 2>/dev/null
  for child in $children; do end_process "$child"; done
}
