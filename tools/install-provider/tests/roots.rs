// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Tests the installer on directory trees with small libraries that each test compiles.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

const LIB: &str = "usr/lib/x86_64-linux-gnu";
const STOCK_LINE: &str = "driver erdma\r\n";

fn compile(path: &Path, soname: &str, source: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    fs::write(&file, source).unwrap();
    let status = Command::new("cc")
        .args([
            "-shared",
            "-fPIC",
            "-w",
            &format!("-Wl,-soname,{soname}"),
            "-o",
        ])
        .args([path, file.path()])
        .status();
    assert!(status.unwrap().success());
}

/// Compiles a stub libibverbs with the private ABI `abi` and search directories under `prefix`.
fn libibverbs(path: &Path, abi: u32, prefix: &str) {
    let source = format!(
        r#"void verbs_register_driver_{abi}(void) {{}} void ibv_query_qp_data_in_order(void) {{}}
        const char *paths[] = {{ "", "{prefix}/etc/libibverbs.d", "{prefix}/{LIB}/libibverbs/lib%s-rdmav{abi}.so" }};"#
    );
    compile(path, "libibverbs.so.1", &source);
}

struct Fixture {
    dir: TempDir,
    root: PathBuf,
}

impl Fixture {
    /// Creates a root with glibc, a libibverbs of `abi` and the stock provider's configuration.
    fn new(abi: u32) -> Self {
        let dir = TempDir::new().unwrap();
        let root = dir.path().canonicalize().unwrap().join("a root");
        let provider =
            r#"int puts(const char *); int ferruledv_has_chains(void) { return puts(""); }"#;
        compile(&dir.path().join("provider"), "libferrule.so.1", provider);
        libibverbs(&root.join(LIB).join("libibverbs.so.1.14"), abi, "");
        let versions = r#"const char *v[] = { "", "GLIBC_2.2.5", "GLIBC_2.17" };"#;
        compile(&root.join(LIB).join("libc.so.6"), "libc.so.6", versions);
        fs::create_dir_all(root.join("etc/libibverbs.d")).unwrap();
        let fixture = Self { dir, root };
        fs::write(fixture.stock_driver(), STOCK_LINE).unwrap();
        fixture
    }

    fn stock_driver(&self) -> PathBuf {
        self.root.join("etc/libibverbs.d/erdma.driver")
    }

    /// Runs the installer. Returns its standard output on success, and its standard error on
    /// failure.
    fn run(&self, dir: &Path, remove: bool) -> Result<String, String> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ferrule-install-provider"));
        match remove {
            true => command.arg("--remove"),
            false => command
                .arg("--provider")
                .arg(self.dir.path().join("provider")),
        };
        let output = command.arg(dir).output().unwrap();
        match output.status.success() {
            true => Ok(String::from_utf8(output.stdout).unwrap()),
            false => Err(String::from_utf8(output.stderr).unwrap()),
        }
    }

    fn install(&self) -> Result<String, String> {
        self.run(&self.root, false)
    }

    fn files(&self) -> Vec<(PathBuf, Option<Vec<u8>>)> {
        let entries = walkdir::WalkDir::new(self.dir.path()).sort_by_file_name();
        let paths = entries.into_iter().map(|entry| entry.unwrap().into_path());
        Vec::from_iter(
            paths
                .filter(|path| !path.is_dir())
                .map(|path| (path.clone(), fs::read(path).ok())),
        )
    }

    /// Checks that an installation is refused with `cause`, and changes nothing.
    fn assert_refused(&self, cause: &str) {
        let before = self.files();
        let stderr = self.install().unwrap_err();
        assert!(stderr.contains(cause), "{stderr}");
        assert_eq!(self.files(), before);
    }
}

#[test]
fn a_root_gets_the_provider_for_every_abi_and_removal_restores_it() {
    let fixture = Fixture::new(34);
    let shared = fixture.dir.path().join("hard link");
    fs::hard_link(fixture.stock_driver(), &shared).unwrap();
    let before = fixture.files();

    assert!(
        fixture
            .install()
            .unwrap()
            .contains("libibverbs.so.1.14: private ABI 34")
    );
    for abi in [34, 65] {
        let link = format!("{LIB}/libibverbs/libferrule-local-rdmav{abi}.so");
        let provider = fs::read(fixture.dir.path().join("provider")).unwrap();
        assert_eq!(fs::read(fixture.root.join(link)).unwrap(), provider);
    }
    assert!(fs::read(fixture.stock_driver()).unwrap().starts_with(b"#"));
    assert_eq!(fs::read_to_string(shared).unwrap(), STOCK_LINE);

    let installed = fixture.files();
    assert!(!fixture.install().unwrap().contains("wrote"));
    assert_eq!(fixture.files(), installed);
    fixture.run(&fixture.root, true).unwrap();
    assert_eq!(fixture.files(), before);
}

#[test]
fn environments_in_a_root_get_the_provider_but_not_homes_or_the_conda_cache() {
    let fixture = Fixture::new(34);
    for prefix in [
        "/opt/conda",
        "/home/someone/conda",
        "/opt/conda/pkgs/rdma-core",
    ] {
        libibverbs(
            &fixture
                .root
                .join(format!(".{prefix}/lib/libibverbs.so.1.18")),
            65,
            prefix,
        );
    }
    fs::write(
        fixture
            .root
            .join("usr/lib/libibverbs.cpython-314-x86_64-linux-gnu.so"),
        "\x7fELF\x02 pyverbs, and no library",
    )
    .unwrap();
    let cached = fixture.root.join("opt/conda/pkgs/rdma-core/info");
    fs::create_dir(&cached).unwrap();
    fs::write(cached.join("index.json"), "{}").unwrap();
    assert_eq!(fixture.install().unwrap().matches("private ABI").count(), 2);
    assert!(
        fixture
            .root
            .join("opt/conda/etc/libibverbs.d/ferrule-local.driver")
            .exists()
    );
}

#[test]
fn a_part_of_a_root_is_refused_and_left_alone() {
    let fixture = Fixture::new(34);
    let before = fixture.files();
    let stderr = fixture.run(&fixture.root.join("usr"), false).unwrap_err();
    assert!(stderr.contains("name the root"), "{stderr}");
    assert_eq!(fixture.files(), before);
}

#[test]
fn an_unknown_abi_is_refused() {
    Fixture::new(66).assert_refused("does not know its private ABI");
}

#[test]
fn a_root_whose_glibc_is_too_old_or_missing_is_refused() {
    let fixture = Fixture::new(34);
    let libc = fixture.root.join(LIB).join("libc.so.6");
    compile(&libc, "libc.so.6", "");
    fixture.assert_refused("the provider needs GLIBC_2.");
    fs::remove_file(libc).unwrap();
    fixture.assert_refused("has no libc.so.6");
}

#[test]
fn a_link_that_leads_out_of_the_root_is_not_followed() {
    let fixture = Fixture::new(34);
    symlink(
        fixture.dir.path(),
        fixture.root.join(LIB).join("libibverbs"),
    )
    .unwrap();
    fixture.assert_refused("looks for providers outside this directory");
}

#[test]
fn a_damaged_library_and_a_directory_with_none_are_named() {
    let fixture = Fixture::new(34);
    let library = fixture.root.join(LIB).join("libibverbs.so.1.14");
    fs::write(&library, &fs::read(&library).unwrap()[..200]).unwrap();
    fixture.assert_refused("libibverbs.so.1.14: ");
    fs::remove_file(library).unwrap();
    fixture.assert_refused("has no libibverbs");
    let missing = fixture
        .run(&fixture.root.join("nowhere"), false)
        .unwrap_err();
    assert!(missing.contains("nowhere: No such file"), "{missing}");
}
