"""The configurations under test. Each costs one boot."""

import pytest

from tests.guest import image
from tests.guest.fleet import METRICS
from tests.guest.pool import Site

on = pytest.mark.on
alone = pytest.mark.alone
everywhere = pytest.mark.everywhere
thorough = pytest.mark.thorough

# Without the service, the starter's update carries a running job's figures and a requeue.
QUICK_UPDATES = """
STARTER_UPDATE_INTERVAL = 5
STARTER_INITIAL_UPDATE_INTERVAL = 5
POLLING_INTERVAL = 2
"""
# With it, our settings and the starter's intervals are the defaults.
QUICK_STARTD = "POLLING_INTERVAL = 2\n"
PARALLEL = """
DedicatedScheduler = "DedicatedScheduler@$(SCHEDD_NAME:node1)"
STARTD_ATTRS = $(STARTD_ATTRS) DedicatedScheduler
UNUSED_CLAIM_TIMEOUT = 10
"""
RETRIES_ON_REQUEST = "CONDOR_HOOKS_RETRY_MEMORY_UP_TO = MY.RetryUpTo ?: 0\n"
# HTCondor's own stand-ins: GPU-a0223334 to GPU-d3223334, at the PCI addresses 0000:40:00 to 43:00.
SIMULATED_GPUS = """
MACHINE_RESOURCE_INVENTORY_GPUs = $(LIBEXEC)/condor_gpu_discovery -simulate:4,4 -properties
"""
NAMED_SCHEDD = "SCHEDD_NAME = submit@node1\n"  # which needs no DNS
NO_SWAP = "DISABLE_SWAP_FOR_JOB = true\n"
CHECKPOINTS_WHEN_READY = """
PERIODIC_CHECKPOINT = (TARGET.ChirpCheckpointMe ?: TARGET.ChirpDelayedAttrs.ChirpCheckpointMe) =?= true
"""
HOLDS_ON_ANY_PREEMPTION = """
PREEMPT = TARGET.SiteEvicts && (TARGET.ChirpSupervisedRun ?: TARGET.ChirpDelayedAttrs.ChirpSupervisedRun) > 0
PREEMPT = (TARGET.SiteEvictsAtOnce || $(PREEMPT)) =?= true
WANT_HOLD = true
WANT_HOLD_REASON = "the site's own reason"
"""
SITE_HOOKS = """
mkdir /etc/site
printf '%s\\n' '#!/bin/sh' 'grep -q ^ClusterId && echo "Arguments = \\"from-the-site-hook $1\\""' \\
    >/etc/site/prepare
printf '%s\\n' '#!/bin/sh' 'echo "$1" >"$(sed -n "s/^Marker = .\\(.*\\).$/\\1/p")"' >/etc/site/exit
chmod +x /etc/site/*
"""
SITE_HOOKS_CONFIG = """
SITE_HOOK_PREPARE_JOB = /etc/site/prepare
SITE_HOOK_PREPARE_JOB_ARGS = with-arguments
"""

# A site with policy of its own and HTCondor's default intervals, whose submit node lacks us.
OPINIONATED = """
MAXJOBRETIREMENTTIME = 86400
WANT_SUSPEND = TARGET.SiteEvicts =!= true
WANT_SUSPEND_VANILLA = $(WANT_SUSPEND)
SUSPEND = false
PREEMPT_VANILLA = TARGET.SiteEvicts =?= true
WANT_HOLD = TARGET.SiteEvicts =?= true
WANT_HOLD_REASON = "the site's own reason"
WANT_HOLD_SUBCODE = 7
USER_JOB_WRAPPER = /etc/site-wrapper
CGROUP_MEMORY_LIMIT_POLICY = custom
CGROUP_HARD_MEMORY_LIMIT_EXPR = 2 * TARGET.RequestMemory
CONDOR_HOOKS_SUPERVISE = TARGET.LeaveMeAlone =!= true
CONDOR_HOOKS_SIGNAL_TARGET = ifThenElse(TARGET.Fragile =?= true, "main", "auto")
"""
APPTAINER = """
SINGULARITY = /opt/apptainer/bin/apptainer
SINGULARITY_RUN_TEST_BEFORE_JOB = false
SINGULARITY_TARGET_DIR = /srv
"""
HOMES_IN_APPTAINER = 'SINGULARITY_BIND_EXPR = "/home"\n'
CONTAINER_IMAGE = """
mkdir -p /image/{usr,dev,etc,home,proc,srv,sys,tmp,var/tmp}
cp -d /bin /lib /lib64 /image/
programs=$(echo /usr/bin/{sh,bash,cat,touch,sleep})
cp --parents $programs $(ldd $programs | grep -o '/lib[^ ]*' | sed 's|^|/usr|' | sort -u) /image
touch /image/etc/{passwd,group,hosts,resolv.conf}
echo inside >/image/where
"""
WORKLOADS = """
MACHINE_RESOURCE_GPUs = GPU-0000aaaa
MOUNT_UNDER_SCRATCH =
"""
SITE_WRAPPER = """
printf '%s\\n' '#!/bin/bash' 'export WRAPPED_IN=$(</proc/self/cgroup)' 'exec "$@"' >/etc/site-wrapper
chmod +x /etc/site-wrapper
"""

CARRY = "condor-hooks submit"
IMAGE_WITH_PYTHON = """
cp -a /image /image-with-python
programs=$(echo /usr/bin/{python3.*[0-9],perl} /usr/lib/python3.*/lib-dynload/_ctypes.*.so)
libraries=$(ldd $programs | grep -v :$ | grep -o '/lib[^ ]*' | sed 's|^|/usr|' | sort -u)
cp --parents $programs $libraries /image-with-python
cp -a --parents /usr/bin/python3 /usr/lib/python3.* /image-with-python
cp /opt/guest/bin/* /image-with-python/usr/bin
"""
BOTH_IMAGES_IN_DOCKER = """
for module in /docker-modules/*; do insmod $module 2>/dev/null || true; done
usermod -aG docker condor
setsid dockerd --iptables=false --ip6tables=false >/var/log/docker.log 2>&1 &
timeout 150 sh -c 'until docker info >/dev/null 2>&1; do sleep 2; done'
for image in image image-with-python; do tar c -C /$image . | docker import - $image; done
"""
DOCKER = """
DOCKER = /usr/bin/docker
DOCKER_PERFORM_TEST = false
DOCKER_TRUST_LOCAL_IMAGES = true
DOCKER_SKIP_IMAGE_ARCH_CHECK = true
DOCKER_VOLUMES = HOMES
DOCKER_VOLUME_DIR_HOMES = /home
DOCKER_MOUNT_VOLUMES = HOMES
"""

# A real NFS mount, whose server is the guest itself.
NFS = """
for module in /nfs-modules/*; do insmod $module 2>/dev/null || true; done
mkdir /exported /shared; install -d -o alice -g alice /exported/alice
echo '/exported 127.0.0.1(rw,fsid=1,no_subtree_check)' >/etc/exports
systemctl start nfs-server
mount -o vers=3,nolock 127.0.0.1:/exported /shared
"""

SLICES = """
mkdir /etc/condor-hooks
(echo '#!/usr/bin/python3 -IS'; cat /opt/guest/slices.py) >/etc/condor-hooks/slices
chmod +x /etc/condor-hooks/slices
/etc/condor-hooks/slices &
echo 'STARTER.USER_JOB_WRAPPER = /etc/condor-hooks/slices' >/etc/condor/config.d/zz-slices
"""

# One file for all three machines, as a site would have it.
FLEET = f"""
MEMORY = 1500
STARTER_UPDATE_INTERVAL = 6
# A knob of an earlier release, which must not stop a node.
CONDOR_HOOKS_AWAIT_UPDATE = true
POLLING_INTERVAL = 2
UPDATE_INTERVAL = 8
CONDOR_HOOKS_RETRY_MEMORY_UP_TO = 4000
CONDOR_HOOKS_REQUEUE_ON_EXTERNAL_KILL = true
CONDOR_HOOKS_RETURN_OUTPUT = true
CONDOR_HOOKS_METRICS_FILE = {METRICS}
"""

# After the fleet the longest come first, so that both cores are busy until the end.
_ALL = (
    Site("fleet", config=FLEET),
    Site("nested", execute="--no-service", config=QUICK_UPDATES + WORKLOADS),
    Site("nested-service", config=NAMED_SCHEDD + SIMULATED_GPUS + PARALLEL),
    Site(
        "managed-v2",
        execute="--profile managed",
        config=QUICK_STARTD
        + HOLDS_ON_ANY_PREEMPTION
        + SITE_HOOKS_CONFIG
        + NO_SWAP
        + RETRIES_ON_REQUEST,
        prepare=SITE_HOOKS,
    ),
    Site(
        "managed-v1",
        cgroups="v1",
        suite=image.OLD_SUITE,
        execute="--profile managed",
        config=QUICK_STARTD + "CONDOR_HOOKS_MAX_UNKILLABLE = 1\n",
    ),
    Site(
        "systemd-nfs",
        systemd=True,
        config=QUICK_STARTD,
        prepare=NFS,
    ),
    Site(
        "carried",
        execute=None,
        submit=False,
        submitter=CARRY,
        config=APPTAINER + HOMES_IN_APPTAINER,
        prepare=CONTAINER_IMAGE + IMAGE_WITH_PYTHON,
    ),
    Site("package", systemd=True, execute=None, submit=False, config=QUICK_UPDATES),
    Site("package-rpm", systemd=True, execute=None, submit=False, config=QUICK_UPDATES),
    Site("systemd-defaults", systemd=True),
    Site(
        "systemd-managed",
        systemd=True,
        execute="--profile managed --namespace own",
        config=QUICK_STARTD,
    ),
    Site(
        "managed-hybrid",
        cgroups="hybrid",
        suite=image.OLD_SUITE,
        cpus=2,
        execute="--profile managed",
        config=QUICK_STARTD + NO_SWAP + "USE_PID_NAMESPACES = true\n",
    ),
    Site(
        "opinionated",
        execute="--no-service",
        submit=False,
        config=OPINIONATED,
        prepare=SITE_WRAPPER,
    ),
    Site(
        "bare",
        execute="--no-service",
        config=QUICK_UPDATES + CHECKPOINTS_WHEN_READY + "CGROUP_MEMORY_LIMIT_POLICY = none\n",
        prepare="echo 0 >/proc/sys/user/max_user_namespaces",
    ),
    Site(
        "slices", execute="--no-service", config=QUICK_UPDATES + "BASE_CGROUP =\n", prepare=SLICES
    ),
    Site("htcondor-alone", execute=None, submit=False, config=PARALLEL),
    Site("personal", personal=True, config=QUICK_UPDATES),
    Site(
        "containers",
        execute="--no-service",
        config=QUICK_UPDATES + APPTAINER,
        prepare=CONTAINER_IMAGE,
    ),
    Site(
        "carried-docker",
        execute=None,
        submit=False,
        submitter=CARRY,
        config=DOCKER,
        prepare=CONTAINER_IMAGE + IMAGE_WITH_PYTHON + BOTH_IMAGES_IN_DOCKER,
    ),
)
SITES = {site.name: site for site in _ALL if site.cgroups == "v2" or image.HAS_CGROUP_V1}

DEFAULTS, CONTROL = "nested-service", "htcondor-alone"
# CI has no time for these.
THOROUGH = (
    "bare",
    "personal",
    "containers",
    "carried-docker",
    "package",
    "package-rpm",
    "slices",
    "systemd-defaults",
    "systemd-managed",
    "managed-hybrid",
)
MANAGED = ("managed-v2", "managed-v1")
WITH_SERVICE = ("nested-service", *MANAGED)
SYSTEMD = ("systemd-managed", "systemd-nfs")
MAIN = ("nested", *WITH_SERVICE)
