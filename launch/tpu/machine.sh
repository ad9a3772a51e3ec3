# shellcheck shell=bash
# The VM's life: finding it, creating it, deleting it, and saying when it is still billed.

vm='' request='' # their states, as `look` last saw them; empty if there is none
owner=''         # their `flaxcls` label
token=''         # the label that this command gives to what it creates
user=''          # how all of this user's labels begin
labels='' preemptible='' unconfirmed=''

digest() { printf '%s\0' "$@" | cksum | tr ' ' -; }

# Each person has a home on the VM, and sees only the jobs in it. gcloud names that home after the
# login here or, under OS Login, after the account.
choose_token() { # SUFFIX
  user=$(account) || fail "gcloud cannot say who is logged in."
  user=$(digest "${LOGNAME:-${USER:-$UID}}" "$user")
  token=$user-$1
}

is_own() { [[ $owner == "$user"-* || $adopt ]]; }

# Refreshes the states. Fails, changing nothing, if gcloud does.
look() {
  local vms requests label actual_type flags
  vms=$(list_vms) && requests=$(list_requests) || return
  [[ $dry_run ]] && return
  IFS=, read -r _ vm owner actual_type flags <<<"$(grep "^$name," <<<"$vms")"
  IFS=, read -r _ request label <<<"$(grep "^$name," <<<"$requests")"
  if [[ $vm ]]; then type=$actual_type; else owner=$label; fi
  [[ $flags != *True* ]] || preemptible=1
}

# A dry run sees what a real one would if all went well.
pretend() { if [[ $dry_run ]]; then vm=$1 request=${1:+${queued:+ACTIVE}} owner=$token; fi; }

retry() { # TRIES COMMAND...
  local tries=$1
  shift
  until "$@"; do
    ((--tries)) || return
    pause
  done
}

must_look() { retry 5 look || fail "gcloud cannot list the TPUs in $zone."; }
exists() { [[ $vm$request ]]; }
is_slice() { [[ ${type##*-} =~ ^[0-9]+$ && ${type##*-} -gt 8 ]]; }

# Whether the VM is past recovery. A stopped one is not: its disk is still there.
is_lost() {
  case $vm in PREEMPTED | TERMINATED | DELETING | HIDING | HIDDEN) return 0 ;; esac
  case $request in SUSPENDING | SUSPENDED | FAILED | DELETING) return 0 ;; esac
  ! exists
}

require_type() {
  [[ $type ]] || refuse "Give the accelerator, as in --type=v5litepod-8."
  [[ $runtime ]] || case $type in
    v4-*) runtime=tpu-ubuntu2204-base ;;
    v5litepod-*) runtime=v2-alpha-tpuv5-lite ;;
    v5p-*) runtime=v2-alpha-tpuv5 ;;
    v6e-*) runtime=v2-alpha-tpuv6e ;;
    *) refuse "There is no default runtime for $type. Give --runtime." ;;
  esac
}

create_vm() {
  say "Creating $name ($type) in $zone."
  unconfirmed=1
  send_create
  local status=$?
  pretend READY
  must_look
  unconfirmed=
  if exists && [[ $owner != "$token" ]]; then
    claimed=
    fail "Something else has just created $name. It is left alone."
  fi
  exists || return $((status ? status : 1)) # gcloud can fail after its request was accepted
}

# Fails if the VM is lost first.
wait_until_ready() {
  local said=
  until is_lost; do
    [[ $vm == READY ]] && return
    [[ $vm != STOPPED ]] || fail "$name has been stopped."
    [[ $said == "${vm:-$request}" ]] || say "$name is ${vm:-$request}. Waiting."
    said=${vm:-$request}
    pause
    retry 60 look || fail "gcloud cannot list the TPUs in $zone."
  done
  return 1
}

# Only a list that lacks the VM counts as proof. One that is being created refuses for minutes.
delete_vm() { say "Deleting $name."; retry 20 try_delete && say "$name is deleted."; }

try_delete() {
  send_delete
  pretend ''
  look && ! exists
}

this_script() { # ACTION [FLAG...]
  quote "$0" "$1" "$name" --zone="$zone" --project="$project" \
    "${connect_flags[@]}" ${adopt:+--adopt} "${@:2}"
}

warn_billed() { # REASON
  local removal=(tpu-vm delete "$name")
  [[ -z $request && ($vm || -z $queued) ]] || removal=(queued-resources delete "$name" --force)
  say "================================================================"
  say "WARNING: $name MAY STILL BE RUNNING, AND BILLED. $1"
  say "To save its files: $(this_script fetch)"
  removal+=(--zone="$zone" --project="$project")
  say "To delete it: $(quote gcloud compute tpus "${removal[@]}")"
  say "================================================================"
}
