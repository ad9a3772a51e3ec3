#!/usr/bin/env bash
# The batch script that slurm.sh submits: job.sh RESTARTS FLAXCLS VERB ARGUMENT...
# Slurm runs a copy of it from elsewhere, so it reads no other file.
set -u

restarts=$1
shift
job=$SLURM_JOB_ID
if [[ ${SLURM_ARRAY_TASK_ID:-} ]]; then
  job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID # one task's plain id also names the whole array
  set -- "$1" "$2" --shard="$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" "${@:3}"
fi

# Before the time limit, Slurm sends SIGTERM straight to the tasks. When it signals this shell too,
# as in a cancellation, the shell must outlive their checkpoint.
trap : TERM
srun --kill-on-bad-exit=0 ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} "$@"
status=$?

# A job that is not running has been cancelled, or preempted and requeued by Slurm itself.
if ((status == 143)) && [[ $(scontrol show job "$job") == *JobState=RUNNING* ]]; then
  if ((${SLURM_RESTART_COUNT:-0} < restarts)); then
    echo "launch: Requeueing job $job, which will resume." >&2
    scontrol requeue "$job" || echo "launch: error: Slurm refused. Submit it again to resume." >&2
  else
    echo "launch: error: Gave up after $restarts restarts. Submit it again to resume." >&2
  fi
fi
exit $status
