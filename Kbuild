# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# ferrule.ko is four crates and one file of C shims. Each library crate also
# emits the metadata that the crates above it are compiled against.

obj-m := ferrule.o

ferrule-y := \
	rust/bindings/helpers.o \
	rust/bindings/lib.o \
	rust/rdma/lib.o \
	uapi/hw/src/lib.o \
	drivers/ferrule/lib.o

crate-dir := $(abspath $(obj))
library = --crate-name $(1) --emit=metadata=$(crate-dir)/lib$(1).rmeta -L $(crate-dir)

RUSTFLAGS_rust/bindings/lib.o := $(call library,rdma_bindings)
RUSTFLAGS_rust/rdma/lib.o := $(call library,rdma) --extern rdma_bindings \
	$(if $(CONFIG_FERRULE_KUNIT_TEST),--cfg CONFIG_FERRULE_KUNIT_TEST)
RUSTFLAGS_uapi/hw/src/lib.o := $(call library,ferrule_hw)
RUSTFLAGS_drivers/ferrule/lib.o := --crate-name ferrule -L $(crate-dir) \
	--extern rdma --extern ferrule_hw

$(obj)/rust/bindings/lib.o: $(obj)/rust/bindings/generated.rs
$(obj)/rust/rdma/lib.o: $(obj)/rust/bindings/lib.o
$(obj)/drivers/ferrule/lib.o: $(obj)/rust/rdma/lib.o $(obj)/uapi/hw/src/lib.o

export RDMA_BINDINGS := $(crate-dir)/rust/bindings/generated.rs

# bindgen parses with libclang, which rejects many of GCC's flags. Keep those
# that decide what the headers mean.
bindgen-c-flags = \
	$(filter -I% -D% -U% -std=% -nostdinc -m64 -O2 -Os -fshort-wchar -funsigned-char \
		-fms-% -Wp$(comma)-MMD$(comma)% -include%, \
		$(subst -include ,-include,$(c_flags))) \
	-w --target=x86_64-linux-gnu -fno-builtin -D__BINDGEN__ -DMODULE

# A shim called rust_helper_x is offered to Rust as x.
quiet_cmd_rdma_bindgen = BINDGEN $@
      cmd_rdma_bindgen = \
	$(BINDGEN) $< $(shell sed '/^$(pound)/d' $(src)/rust/bindings/bindgen_parameters) \
		-o $@ -- $(bindgen-c-flags) && \
	sed -Ei 's/pub fn (rust_helper_(\w+))/$(pound)[link_name = "\1"] pub fn \2/' $@

$(obj)/rust/bindings/generated.rs: $(src)/rust/bindings/helpers.c \
		$(src)/rust/bindings/bindgen_parameters FORCE
	$(call if_changed_dep,rdma_bindgen)

targets += rust/bindings/generated.rs
clean-files += *.rmeta
