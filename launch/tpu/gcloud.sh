# shellcheck shell=bash
# Every gcloud command. Nothing here decides anything.

tpus() { execute gcloud compute tpus "$@" --zone="$zone" --project="$project" --quiet; }

account() { execute gcloud config get-value account --quiet; }

pause() { [[ $dry_run ]] || { sleep "$((poll * ${1:-1}))" &>/dev/null & await $!; }; }

# Bash postpones traps until a foreground command ends, so what may take long runs behind this.
await() {
  awaited=$1
  wait "$1"
  local status=$?
  awaited=
  return "$status"
}

# Lists tell "there is no such VM" from "gcloud failed" by exit status, which `describe` does not.
list_vms() {
  local fields='name.basename(),state,labels.flaxcls,acceleratorType.basename()'
  tpus tpu-vm list \
    --format="csv[no-heading]($fields,schedulingConfig.spot,schedulingConfig.preemptible)"
}

list_requests() {
  tpus queued-resources list \
    --format='csv[no-heading](name.basename(),state.state,tpu.nodeSpec[0].node.labels.flaxcls)'
}

send_create() {
  local flags=(--accelerator-type="$type" --labels="flaxcls=$token$labels" ${spot:+"$spot"})
  flags+=("${create_flags[@]}")
  if [[ $queued ]]; then
    flags+=(--node-id="$name" --runtime-version="$runtime")
    tpus queued-resources create "$name" "${flags[@]}"
  else
    tpus tpu-vm create "$name" --version="$runtime" "${flags[@]}"
  fi >&2
}

send_delete() {
  if [[ $request ]]; then
    tpus queued-resources delete "$name" --force # takes its VM along
  else
    tpus tpu-vm delete "$name"
  fi >&2
}

# The keep-alives end a connection to a VM that has vanished.
connect() { # WORKER COMMAND [FLAG...]
  tpus tpu-vm ssh "$name" --worker="$1" --command="$2" "${@:3}" "${connect_flags[@]}" \
    --ssh-flag=-oServerAliveInterval=15 --ssh-flag=-oConnectTimeout=15 </dev/null
}

copy() { # WORKER SOURCE... TARGET
  tpus tpu-vm scp "${@:2}" --worker="$1" "${connect_flags[@]}" \
    --scp-flag=-oServerAliveInterval=15 --scp-flag=-oConnectTimeout=15 </dev/null >&2
}

download() { execute gcloud storage cp --recursive "${1%/}" "$2" --project="$project" >&2; }
