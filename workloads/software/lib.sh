# SPDX-License-Identifier: GPL-2.0 OR MIT
# shellcheck shell=sh
#
# Ways to fetch software. Each script in this folder starts in the folder that it is to fill.

# wheels FOLDER ARGUMENTS...: installs from PyPI.
wheels() {
	pip install --quiet --root-user-action ignore --only-binary :all: --target "$@"
}

# conda FOLDER SPECIFICATION...: makes an environment from conda-forge, with conda's own library.
conda() {
	[ -d /tmp/rattler ] || wheels /tmp/rattler py-rattler==0.30.0
	PYTHONPATH=/tmp/rattler python3 - "$@" <<-'END'
		import asyncio, os, sys, rattler
		async def create(prefix, *specifications):
		    host = rattler.VirtualPackage.detect()
		    records = await rattler.solve(["conda-forge"], specifications, virtual_packages=host)
		    await rattler.install(records, os.path.abspath(prefix), show_progress=False)
		asyncio.run(create(*sys.argv[1:]))
		# The library's threads can crash the interpreter as it shuts down.
		os._exit(0)
	END
}

# sources deb|deb-src SUITE: the line by which apt finds a suite on the build root's mirror.
sources() {
	sed -n "1{s/ trixie / $2 /;s/^deb /$1 /;p}" /etc/apt/sources.list
}

# debian SUITE PACKAGE,...: unpacks the packages and what they depend on, as a root.
debian() {
	sources deb "$1" | TAR_OPTIONS=--no-same-owner mmdebstrap --mode=chrootless --variant=extract --include="$2" \
		--aptopt='APT::Sandbox::User "root"' --aptopt='Acquire::Check-Valid-Until "false"' \
		--dpkgopt='path-exclude=/usr/share/locale/*' --skip=check/chrootless "$1" . -
}
