#!/usr/bin/env bash
# Runs flaxcls on a Cloud TPU VM. This file reads the command line; tpu/ does the work.
set -o pipefail

usage() {
  cat <<'END'
Usage: launch/tpu.sh ACTION NAME --zone=ZONE --project=PROJECT [OPTION...] [-- COMMAND...]

  launch/tpu.sh run my-tpu --type=v5litepod-8 --spot -- train reviews.csv --workdir=gs://BUCKET/run

Actions:
  run      The whole cycle: create, install, start, follow, resume after preemption, fetch, delete
  create   Create the VM and wait until it is ready
  install  Install this clone on every worker
  start    Upload the files that COMMAND names, and start it in the background
  logs     Follow the job, print its results, and exit with its status
  status   Say what state the VM and the job are in
  stop     Make the job save a checkpoint and end
  fetch    Copy the logs, and the files that jobs wrote, into a new local folder
  delete   Delete the VM and its queued request

Options:
  --zone=ZONE         Default: $CLOUDSDK_COMPUTE_ZONE
  --project=PROJECT   Default: $CLOUDSDK_CORE_PROJECT
  --type=TYPE         The accelerator, such as v5litepod-8 or v4-32
  --runtime=VERSION   Default: by the type, for v4, v5e, v5p and v6e
  --spot              A cheaper VM that may be preempted
  --queued            Wait in the queue for capacity
  --create-flag=FLAG  A further flag for gcloud's create command; may be repeated
  --internal-ip       Connect to the workers' internal addresses
  --extras=A,B        The extras to install (default: tpu)
  --upload=PATH       A further file or folder that COMMAND needs; may be repeated
  --env=NAME[=VALUE]  A variable for COMMAND, by default with its value here; may be repeated
  --into=DIR          Where results go (default: runs/NAME, numbered if that exists)
  --from=gs://PATH    fetch: download this too, even if the VM is gone
  --restarts=N        run: how often to resume after a preemption (default: 5)
  --keep              run: leave the VM running at the end
  --force             delete: even with a running job or unfetched files
  --adopt             Treat a VM that someone or something else made as this command's own
  --poll=SECONDS      The pause between checks and retries (default: 30)
  --dry-run           Print the commands, and run none
END
}

launch=$(CDPATH='' cd "$(dirname "$0")" && pwd)
source "$launch/common.sh"
source "$launch/tpu/gcloud.sh"
source "$launch/tpu/machine.sh"
source "$launch/tpu/command.sh"
source "$launch/tpu/job.sh"
source "$launch/tpu/cycle.sh"
source "$launch/tpu/actions.sh"

action='' name='' zone=$CLOUDSDK_COMPUTE_ZONE project=$CLOUDSDK_CORE_PROJECT
type='' runtime='' spot='' queued='' extras=tpu into='' from=''
restarts=5 poll=30 keep='' force='' adopt=''
create_flags=() connect_flags=() uploads=() variables=()

while (($#)); do
  word=$1 value=${1#*=}
  shift
  case $word in
    --) break ;;
    -h | --help) usage; exit ;;
    --zone=*) zone=$value ;;
    --project=*) project=$value ;;
    --type=*) type=$value ;;
    --runtime=*) runtime=$value ;;
    --spot | --create-flag=--spot | --create-flag=--preemptible) spot=${word#--create-flag=} ;;
    --queued) queued=1 ;;
    --create-flag=--labels=*) labels=,${value#*=} ;;
    --create-flag=*) create_flags+=("$value") ;;
    --internal-ip) connect_flags+=("$word") ;;
    --extras=*) extras=$value ;;
    --upload=*) uploads+=("$value") ;;
    --env=*) variables+=("$value") ;;
    --into=*) expand_home; into=$value ;;
    --from=gs://*) from=$value ;;
    --restarts=*) require_number "$word" 0; restarts=$value ;;
    --poll=*) require_number "$word" 0; poll=$value ;;
    --keep) keep=1 ;;
    --force) force=1 ;;
    --adopt) adopt=1 ;;
    --dry-run) begin_dry_run ;;
    -*) refuse "Cannot read $word. Options are --NAME=VALUE; flaxcls's go after --." ;;
    *)
      [[ -z $name ]] || refuse "Unexpected $word. The flaxcls command goes after --."
      if [[ $action ]]; then name=$word; else action=$word; fi
      ;;
  esac
done

case $action in
  run | start) require_verb "$1" ;;
  create | install | logs | status | stop | fetch | delete)
    (($# == 0)) || refuse "$action takes no command." ;;
  *) usage >&2; exit 2 ;;
esac
[[ $name =~ ^[a-z][a-z0-9-]*$ ]] || refuse "Name the VM, in small letters, digits and hyphens."
# Not gcloud's configuration: were that changed during a run, the VM would seem to be gone.
[[ $zone && $project ]] ||
  refuse "Give --zone and --project, or set CLOUDSDK_COMPUTE_ZONE and CLOUDSDK_CORE_PROJECT."
[[ $dry_run ]] || command -v gcloud >/dev/null || refuse "gcloud is not on the PATH."

scratch=$(mktemp -d) || exit
trap 'leave $?' EXIT
trap 'exit 130' INT
trap 'exit 143' TERM
trap 'exit 129' HUP
trap : PIPE # a closed pipe must not prevent the clean-up
"action_$action" "$@"
exit
