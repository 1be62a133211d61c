#!/bin/sh
# A DAG's POST script: act-on-class.sh $JOBID $RETURN
# Exits with 0 for success, 1 to try the node again, and 2 to give it up.
job=$1
returned=$2

# Below -1000, DAGMan reports that the job was never submitted or was removed.
[ "$returned" -lt -1000 ] && exit 2

this_run='ifThenElse(ChirpExitRun =?= JobCurrentStartDate, ChirpExitClass, "Unknown")'

# DAGMan can start this script before the job has reached the history.
for _ in $(seq 60); do
    class=$(condor_history "$job" -limit 1 -af "$this_run")
    [ -n "$class" ] && break
    sleep 1
done

case $class in
    NodeOutOfMemory | ExternalKill) exit 1 ;;
    OutOfMemory | Crashed | StartFailed) exit 2 ;;
    *) [ "$returned" -eq 0 ] && exit 0 || exit 2 ;;
esac
