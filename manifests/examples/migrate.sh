#!/bin/sh
# Moves a namespace to another cluster. Both must be set up on the same repository.
# usage: migrate.sh FROM_CONTEXT TO_CONTEXT NAMESPACE [FLAGS OF migrate]
set -eu
from=$1 to=$2 namespace=$3
shift 3

code=0
result=$(kubectl snapbackup migrate --context "$from" --to-context "$to" -n "$namespace" "$@" --yes \
	-o 'jsonpath={.status.runningOn} {.status.downtime}') || code=$?
running_on=${result% *} downtime=${result#* }

case $code:$running_on in
0:target) echo "$namespace is ready on $to after $downtime of downtime: send its traffic there" ;;
*:target) echo "$namespace has moved to $to but is not ready: look at its pods there" >&2 ;;
*:source) echo "$namespace has not moved, and runs on $from" >&2 ;;
*) echo "$namespace may be stopped: run this again, or with --undo" >&2 ;;
esac
exit "$code"
