# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# The module is a driver's crate, the library crates under it, and their C shims.
# Each library also emits the metadata that the crates above it are compiled against.
# With RDMA_EXAMPLE=NAME the driver is rust/rdma/examples/NAME.rs.

ifdef RDMA_EXAMPLE
rdma-module := rdma_$(RDMA_EXAMPLE)
rdma-driver := rust/rdma/examples/$(RDMA_EXAMPLE).o
else
rdma-module := ferrule
rdma-driver := drivers/ferrule/lib.o
rdma-hw := uapi/hw/src/lib.o
endif

# Outside a kernel tree nothing has read Kconfig.
ifdef KBUILD_EXTMOD
CONFIG_INFINIBAND_FERRULE := m
endif

obj-$(CONFIG_INFINIBAND_FERRULE) := $(rdma-module).o

$(rdma-module)-y := \
	rust/bindings/helpers.o \
	rust/bindings/trace.o \
	rust/bindings/lib.o \
	rust/kernel_ext/lib.o \
	rust/rdma/lib.o \
	$(rdma-hw) \
	$(rdma-driver)

CFLAGS_rust/bindings/trace.o := -I$(src)/rust/bindings -DRDMA_MODULE=$(rdma-module)

crate-dir := $(abspath $(obj))
library = --crate-name $(1) --emit=metadata=$(crate-dir)/lib$(1).rmeta -L $(crate-dir)
bindgen-parameters := $(src)/rust/bindings/bindgen_parameters

# On Linux 7.2, a crate that imitates the newer kernel crate takes the place of the real one.
ifeq ($(VERSION).$(PATCHLEVEL),7.2)
$(rdma-module)-y += rust/linux_7_2/helpers.o rust/linux_7_2/lib.o
RUSTFLAGS_rust/linux_7_2/lib.o := $(call library,linux_7_2)
kernel-crate := --extern kernel=$(crate-dir)/liblinux_7_2.rmeta --cfg LINUX_7_2
bindgen-parameters += $(src)/rust/linux_7_2/bindgen_parameters
$(obj)/rust/kernel_ext/lib.o: $(obj)/rust/linux_7_2/lib.o
endif

abstraction-flags := $(kernel-crate) --extern bindings_ext \
	$(if $(CONFIG_FERRULE_KUNIT_TEST),--cfg CONFIG_FERRULE_KUNIT_TEST)
driver-flags := -L $(crate-dir) $(kernel-crate) --extern kernel_ext --extern rdma
# The encoder of WQEs and the decoder of CQEs shrink to a few instructions once they are inlined.
# By default LLVM finds them too long for their #[inline], and takes an opcode's branch for cold.
hw-flags := --extern ferrule_hw -Cllvm-args=-inlinehint-threshold=1000 \
	-Cllvm-args=-inline-cold-callsite-threshold=200

RUSTFLAGS_rust/bindings/lib.o := $(call library,bindings_ext)
RUSTFLAGS_rust/kernel_ext/lib.o := $(call library,kernel_ext) $(abstraction-flags)
RUSTFLAGS_rust/rdma/lib.o := $(call library,rdma) $(abstraction-flags) --extern kernel_ext
RUSTFLAGS_uapi/hw/src/lib.o := $(call library,ferrule_hw)
RUSTFLAGS_$(rdma-driver) := --crate-name $(rdma-module) $(driver-flags) $(if $(rdma-hw),$(hw-flags))

$(obj)/rust/bindings/lib.o: $(obj)/rust/bindings/generated.rs
$(obj)/rust/kernel_ext/lib.o: $(obj)/rust/bindings/lib.o
$(obj)/rust/rdma/lib.o: $(obj)/rust/kernel_ext/lib.o
$(obj)/$(rdma-driver): $(addprefix $(obj)/,rust/rdma/lib.o $(rdma-hw))

export RDMA_BINDINGS := $(crate-dir)/rust/bindings/generated.rs

bindgen-target-$(CONFIG_X86_64) := x86_64-linux-gnu
bindgen-target-$(CONFIG_ARM64) := aarch64-linux-gnu

# bindgen parses with libclang, which rejects many of GCC's flags. Keep those
# that decide what the headers mean.
bindgen-c-flags = \
	$(filter -I% -D% -U% -std=% -nostdinc -m64 -O2 -Os -fshort-wchar -funsigned-char \
		-fms-% -Wp$(comma)-MMD$(comma)% -include%, \
		$(subst -include ,-include,$(c_flags))) \
	-w --target=$(bindgen-target-y) -fno-builtin -D__BINDGEN__ -DMODULE

# A shim called rust_helper_x is offered to Rust as x.
quiet_cmd_rdma_bindgen = BINDGEN $@
      cmd_rdma_bindgen = \
	$(BINDGEN) $< $(shell sed '/^$(pound)/d' $(bindgen-parameters)) \
		-o $@ -- $(bindgen-c-flags) && \
	sed -Ei 's/pub fn (rust_helper_(\w+))/$(pound)[link_name = "\1"] pub fn \2/g' $@

$(obj)/rust/bindings/generated.rs: $(src)/rust/bindings/helpers.c $(bindgen-parameters) FORCE
	$(call if_changed_dep,rdma_bindgen)

targets += rust/bindings/generated.rs
clean-files += *.rmeta

# The examples in the documentation are KUnit cases too. RDMA_DOCTESTS=y compiles them without KUnit.
doctests-kunit := $(and $(CONFIG_FERRULE_KUNIT_TEST),$(CONFIG_KUNIT))
ifneq ($(RDMA_DOCTESTS)$(doctests-kunit),)
$(rdma-module)-y += rust/tests/doctests.o
RUSTFLAGS_rust/tests/doctests.o := $(driver-flags)
export RDMA_DOCTESTS_SOURCE := $(crate-dir)/rust/tests/generated.rs

quiet_cmd_rdma_doctests = GEN     $@
      cmd_rdma_doctests = awk -v kunit=$(doctests-kunit) -f $< \
	$(wildcard $(foreach dir,kernel_ext rdma,$(src)/rust/$(dir)/*.rs $(src)/rust/$(dir)/*/*.rs)) >$@

$(obj)/rust/tests/generated.rs: $(src)/rust/tests/doctests.awk $(obj)/rust/rdma/lib.o FORCE
	$(call if_changed,rdma_doctests)

$(obj)/rust/tests/doctests.o: $(obj)/rust/tests/generated.rs
targets += rust/tests/generated.rs
endif

# With RDMA_DOCS=DIR, rustdoc describes rust/kernel_ext and rust/rdma there.
ifdef RDMA_DOCS
quiet_cmd_rdma_rustdoc = RUSTDOC $<
      cmd_rdma_rustdoc = \
	OBJTREE=$(abspath $(objtree)) $(RUSTDOC) $(filter-out --remap-path-%,$(KBUILD_RUSTFLAGS)) \
		-Dwarnings -Zunstable-options -Zcrate-attr=no_std \
		-Zcrate-attr='feature($(rust_allowed_features))' --sysroot=/dev/null \
		@$(objtree)/include/generated/rustc_cfg -L $(objtree)/rust -L $(crate-dir) \
		--extern kernel --extern pin_init --extern zerocopy --extern bindings_ext \
		--extern kernel_ext --crate-name $* --output $(RDMA_DOCS) $<

$(obj)/rustdoc-%: $(src)/rust/%/lib.rs $(obj)/rust/kernel_ext/lib.o FORCE
	$(call cmd,rdma_rustdoc)

# rustdoc links only to crates that it has already described.
$(obj)/rustdoc-rdma: $(obj)/rustdoc-kernel_ext
always-y += rustdoc-rdma
endif
