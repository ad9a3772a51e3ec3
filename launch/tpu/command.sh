# shellcheck shell=bash
# Reads a flaxcls command: which local files it needs, and where its output goes.

verb='' words=() # the command, with its paths as the workers will see them
output=''        # the work folder, the predictions or the export
inputs=()        # tar's arguments for the local files
missing=''       # some data that is neither here nor remote

read_command() {
  local word flag value positionals=0 writes=1
  verb=$1
  shift
  [[ $verb != demo ]] || output=flaxcls-demo
  while (($#)); do
    word=$1
    shift
    case $word in
      -- | --json | --keep-weights | --probabilities | --distributed) words+=("$word") ;;
      -h | --help | --dry-run) words+=("$word"); writes= ;;
      --*=*)
        flag=${word%%=*} value=${word#*=}
        read_flag
        words+=("$flag=$value") ;;
      --*)
        (($#)) || refuse "$word needs a value."
        flag=$word value=$1
        shift
        read_flag
        words+=("$flag" "$value") ;;
      *)
        value=$word
        if [[ $verb == export ]] && ((positionals++)); then output=$value; else take_data; fi
        words+=("$value") ;;
    esac
  done
  for value in "${uploads[@]}"; do take_file || refuse "There is no $value to upload."; done
  if [[ -z $writes ]]; then
    output=
  elif trains "$verb" && [[ -z $output ]]; then
    refuse "$verb needs --workdir."
  elif is_outside "$output"; then
    refuse "$output would not be fetched. Write to gs://, or to a relative path without '..'."
  fi
}

# Only what is known to be a path is uploaded: `--text=.` must not send this whole folder.
read_flag() {
  case $flag in
    --w* | --o*) output=$value ;; # --workdir and --output, however abbreviated
    --config | --study) [[ ! -f $value ]] || take_file ;;
    --config.*) take_setting "${flag#--config.}" ;;
    --vary) take_choices ;;
  esac
}

take_setting() {
  case $1 in
    data.train | data.dev | data.test | tests.*.data) take_data ;;
    tests.*.*) ;;
    tests.*) take_data ;;
    model.name) take_file ;; # or else a name on the Hub
  esac
}

take_choices() {
  [[ $value == *=* ]] || return
  local key=${value%%=*} rest=${value#*=}, taken=
  while [[ $rest ]]; do
    value=${rest%%,*} rest=${rest#*,}
    while [[ $value == ' '* ]]; do value=${value# }; done
    take_setting "$key"
    taken=$taken,$value
  done
  value=$key=${taken#,}
}

take_data() {
  case $value in
    '' | gs://* | hf:*) ;;
    *) take_file || missing=$value ;;
  esac
}

# Adds $value to the upload. A path outside this folder, /data/a.csv, becomes data/a.csv.
take_file() {
  [[ -e $value ]] || return
  if is_outside "$value"; then
    if [[ -d $value ]]; then
      value=$(CDPATH='' cd -P -- "$value" && pwd)
    else
      value=$(CDPATH='' cd -P -- "${value%/*}/" && pwd)/${value##*/}
    fi
    while [[ $value == /* ]]; do value=${value#/}; done
    inputs+=(-C / "./$value")
  else
    inputs+=(-C "$PWD" "./$value")
  fi
}

is_outside() { [[ $1 == /* || /$1/ == */../* ]]; }
writes_to_bucket() { [[ $output == gs://* ]]; }
writes_to_disk() { [[ $output ]] && ! writes_to_bucket; }

require_safe_output() {
  if is_slice && [[ $verb == demo ]]; then refuse "demo cannot run on a slice of several hosts."; fi
  writes_to_disk || return 0
  if is_slice; then
    refuse "The hosts of a $type share no disk. Write to gs:// instead of $output."
  elif [[ $spot$preemptible ]]; then
    refuse "A preemption would destroy $output. Write to gs:// instead."
  fi
}
