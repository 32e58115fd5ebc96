#!/bin/bash
# Runs a command beside a one-node Slurm of its own: scripts/with-slurm.sh COMMAND...
# Needs root and Debian's slurm-wlm, munge and iproute2. The daemons live in new network and
# process namespaces, so nothing outside can reach them, and they end when the command does.
set -euo pipefail

if [[ $$ != 1 ]]; then
    (($#)) || { echo "usage: $0 COMMAND..." >&2; exit 2; }
    for program in munged slurmctld slurmd ip; do
        command -v $program >/dev/null ||
            { echo "No $program. As root: apt-get install slurm-wlm munge iproute2" >&2; exit 2; }
    done
    exec unshare --net --uts --pid --fork --kill-child --mount-proc "$0" "$@"
fi

hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo # With 127.0.0.1 alone, glibc resolves no address for Slurm.

state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
chmod 755 "$state"
export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=edm
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket=$state/munge.socket,cred_expire=10
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
SlurmctldLogFile=$state/slurmctld.log
SlurmdLogFile=$state/slurmd.log
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmdParameters=config_overrides
NodeName=localhost CPUs=1
PartitionName=batch Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
CONF

mungekey --create --keyfile "$state/munge.key"
munged --key-file "$state/munge.key" --socket "$state/munge.socket" \
    --pid-file "$state/munged.pid" --log-file "$state/munged.log" --seed-file "$state/munged.seed"
mkdir "$state/controller" "$state/node"
slurmctld
slurmd
until [[ $(sinfo --noheader --partition batch --format %t) == idle ]]; do
    ((SECONDS < 60)) || { tail "$state"/slurm*.log >&2; exit 1; }
    sleep 1
done
"$@"
