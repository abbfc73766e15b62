# shellcheck shell=bash
# What `trial` and `memory` share. It moves into a new folder, which goes away when the script ends,
# as do the processes that `start` has started. The script's first argument may name the command.

weft=$(realpath "${1:-$(dirname "$0")/../../build/bin/weft}")
work=$(mktemp -d)
readonly weft work patience=120
declare -A pid
address=127.0.0.1:0

clean_up() {
  ((${#pid[@]} == 0)) || kill -KILL "${pid[@]}" || true
  wait
  rm -rf "$work"
}
trap 'clean_up 2>/dev/null' EXIT
cd "$work" || exit

fail() {
  echo "FAILED: $1"
  tail -n 20 ./*.log
  exit 1
}

# await WHAT COMMAND...
await() {
  local -r what=$1 end=$((SECONDS + patience))
  shift
  until "$@"; do
    ((SECONDS < end)) || fail "no sign of $what within $patience s"
    sleep 0.02
  done
}

# start NAME ARGUMENTS...
start() {
  "$weft" "${@:2}" >"$1.log" 2>&1 &
  pid[$1]=$!
}

# Starts the coordinator, at the address that it had before, if any.
start_hub() {
  if [[ ! -d ca ]]; then
    "$weft" certs init ca >/dev/null
    "$weft" certs issue hub --role coordinator --ca ca >/dev/null
  fi
  rm -f hub.log
  start hub serve --listen "$address" --state state --ca ca --tls-cert hub.pem --tls-key hub.key
  await "the coordinator" grep -qs '^listening on ' hub.log
  address=$(sed -n 's/^listening on //p' hub.log)
}

# enroll NAME ROLE: prints what `weft enroll` does, and leaves the files in the folder NAME.
enroll() {
  mkdir "$1"
  "$weft" certs token "$1" --role "$2" --ca ca | "$weft" enroll - --to "$address" --out "$1"
}

# start_site NAME SEED [KEY...]: enrols a site with a table of patients, and starts it.
start_site() {
  local -r lines=$(enroll "$1" site)
  printf '%s\n' "$lines" 'threads = 1' '[datasets.patients]' 'table = "patients.csv"' "${@:3}" \
    >"$1/site.toml"
  awk -v seed="$2" 'BEGIN {
    srand(seed)
    print "age,dose,outcome"
    for (i = 0; i < 200; ++i) {
      age = 20 + 60 * rand(); dose = rand()
      print age "," dose "," (age / 80 + dose + rand() / 2 > 1.4)
    }
  }' >"$1/patients.csv"
  start "$1" node --config "$1/site.toml"
}

# ask COMMAND ARGUMENTS...: as the submitter ada.
ask() { "$weft" "$@" --to "$address" --config ada/ada.toml; }

cat >job.toml <<'JOB'
[data]
label = "outcome"

[model]
layers = [{ type = "linear", out = 8 }, { type = "relu" }, { type = "linear", out = 2 }]

[train]
dataset = "patients"
loss = "cross_entropy"
optimizer = { type = "adam", lr = 0.01 }

[federation]
rounds = 2

[evaluate]
holdout = 0.25
JOB
