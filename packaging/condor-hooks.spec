# scripts/package defines the version, the release and the tree of files.
%global __os_install_post %{nil}

Name: condor-hooks
Version: %{our_version}
Release: %{our_release}
Summary: True cause of death for HTCondor jobs
License: LicenseRef-condor-hooks AND Apache-2.0 AND BSD-2-Clause AND BSD-3-Clause
BuildArch: noarch
AutoReqProv: no
# EL8's python3 is 3.6, and it has 3.9 as a package of its own.
Requires: ((python3 >= 3.9 and python3-psutil) or (python39 and python39-psutil))
Recommends: python3-condor
Recommends: python3-pygal
Recommends: python3-rich
Provides: bundled(python3dist(click)) = %{click_version}
Provides: bundled(python3dist(prometheus-client)) = %{prometheus_client_version}
Provides: bundled(python3dist(pyroute2)) = %{pyroute2_version}

%description
A job wrapper, a starter hook and a node service run each job in its own
cgroup and PID namespace, and put the cause of its death into the job ad.
A job is held for memory only if its own limit made the kernel kill.

The package changes no HTCondor configuration until an administrator runs
"condor-hooks configure".

%install
cp -a %{tree}/usr %{buildroot}/

# The builder's Python need not be the node's, and a job's user cannot write the byte code.
%posttrans
python=/usr/bin/python3
$python -c 'import sys; sys.exit(sys.version_info < (3, 9))' || python=/usr/bin/python3.9
$python -m compileall -q /usr/share/condor-hooks || :

%preun
if [ "$1" = 0 ]; then
    /usr/share/condor-hooks/before-removal || :
    find /usr/share/condor-hooks -depth -path '*/__pycache__*' -delete || :
fi

%files
/usr/bin/condor-hooks
/usr/share/condor-hooks
/usr/share/bash-completion/completions/condor-hooks
/usr/share/fish/vendor_completions.d/condor-hooks.fish
/usr/share/zsh/site-functions/_condor-hooks
%doc /usr/share/doc/condor-hooks
%doc /usr/share/man/man1/condor-hooks.1*

%changelog
* %{build_date} %{packager} - %{our_version}-%{our_release}
- Built from the project's source.
