# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# ferrule.ko, as any external module. KDIR is a prepared kernel build folder;
# MO, if set, is where the products go. Other variables, such as CC, LLVM,
# CLIPPY and INSTALL_MOD_PATH, reach Kbuild as they are.

KDIR ?= /lib/modules/$(shell uname -r)/build

kbuild = $(MAKE) -C $(KDIR) M=$(CURDIR) $(if $(MO),MO=$(abspath $(MO)))

.PHONY: modules modules_install modules_clean
modules:
	@mk/check-kernel '$(KDIR)' '$(if $(LLVM),clang,$(CC))'
	$(kbuild) modules

modules_install:
	$(kbuild) modules_install

modules_clean:
	$(kbuild) clean
