#!/usr/bin/env bash
# Submits a flaxcls command to Slurm. slurm/job.sh is what then runs.
set -o pipefail

usage() {
  cat <<'END'
Usage: launch/slurm.sh [OPTION...] [SBATCH_FLAG...] -- COMMAND...

  launch/slurm.sh --nodes=2 --gpus-per-node=4 --cpus-per-task=8 --mem=64G --time=4:00:00 -- \
      train reviews.csv --workdir=run

Options:
  --nodes=N          Default: 1
  --gpus-per-node=N  Or TYPE:N (default: 1)
  --shards=N         ablate: an array of N independent jobs, then one that writes the report
  --grace=SECONDS    How long before the time limit to save and requeue (default: 300)
  --restarts=N       How often a job may be requeued (default: 10)
  --dry-run          Print the sbatch commands, and run none

Any other --FLAG or --FLAG=VALUE goes to sbatch. Give --cpus-per-task, since Slurm's default is
one, --mem, and a --time well above --grace.
END
}

launch=$(CDPATH='' cd "$(dirname "$0")" && pwd)
source "$launch/common.sh"

nodes=1 gpus=1 shards='' grace=300 restarts=10 sbatch_flags=()
while (($#)); do
  word=$1 value=${1#*=}
  shift
  case $word in
    --) break ;;
    -h | --help) usage; exit ;;
    --nodes=*) require_number "$word" 1; nodes=$value ;;
    --gpus-per-node=*) require_number "--gpus-per-node=${value##*:}" 1; gpus=$value ;;
    --shards=*) require_number "$word" 1; shards=$value ;;
    --grace=*) require_number "$word" 1; grace=$value ;;
    --restarts=*) require_number "$word" 0; restarts=$value ;;
    --dry-run) begin_dry_run ;;
    --gpus=* | --gpus-per-task=* | --gres=*gpu* | --ntasks* | --array=* | --signal=*)
      refuse "${word%%=*} is set for you. Use --nodes, --gpus-per-node, --shards or --grace." ;;
    --*) sbatch_flags+=("$word") ;;
    *) refuse "Unexpected $word. Flags are --NAME=VALUE, and the flaxcls command goes after --." ;;
  esac
done

verb=$1
require_verb "$verb"
shift
[[ -z $shards || $verb == ablate ]] || refuse "--shards is for ablate."
if [[ $shards ]] || ! spans_hosts "$verb"; then
  ((nodes == 1)) || refuse "${shards:+A shard of }$verb runs on one node."
  tasks=1
elif [[ $verb == ablate ]] && ((nodes == 1)); then
  tasks=1 # a run of a study can only use the GPUs of one task
else
  tasks=${gpus##*:} # JAX gives each task the GPU of its number, so all must see all the node's GPUs
fi

flaxcls=$(command -v flaxcls) || refuse "flaxcls is not on the PATH. Activate its environment."
line=("$flaxcls" "$verb")
if trains "$verb"; then line+=(--config.train.platform=gpu); fi
if ((nodes * tasks > 1)); then line+=(--distributed); fi
line+=("$@")

submit() { # NAME LOG [FLAG...]; prints the job's id
  local id
  id=$(execute sbatch --parsable --job-name="$1" --output="$2" --open-mode=append --export=ALL \
    --nodes="$nodes" --gpus-per-node="$gpus" --ntasks-per-node="$tasks" \
    --requeue --signal="TERM@$grace" "${sbatch_flags[@]}" "${@:3}" \
    "$launch/slurm/job.sh" "$restarts" "${line[@]}") || return
  [[ $dry_run ]] || echo "${id%%;*}"
}

if [[ -z $shards ]]; then
  submit flaxcls %x-%j.log || fail "sbatch refused the job."
  exit
fi

array=$(submit flaxcls-shard %x-%A_%a.log --array="0-$((shards - 1))") ||
  fail "sbatch refused the job."
[[ $dry_run ]] || echo "$array"
# On a shard's GPUs: they decide the default precision, which is part of the results' keys.
submit flaxcls-report %x-%j.log --dependency="afterok:${array:-ARRAY_ID}" \
  --kill-on-invalid-dep=yes ||
  fail "sbatch refused the report's job, but the shards are queued as $array." \
    "When they end, repeat this command without --shards."
