// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The installer, on folders that have libraries which the C compiler makes for the occasion.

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

/// Makes a libibverbs of the private ABI `abi` whose folders are beneath `prefix`.
fn libibverbs(path: &Path, abi: u32, prefix: &str) {
    let source = format!(
        r#"void verbs_register_driver_{abi}(void) {{}} void ibv_query_qp_data_in_order(void) {{}}
        const char *paths[] = {{ "", "{prefix}/etc/libibverbs.d", "{prefix}/{LIB}/libibverbs/lib%s-rdmav{abi}.so" }};"#
    );
    compile(path, "libibverbs.so.1", &source);
}

struct Scene {
    folder: TempDir,
    root: PathBuf,
}

impl Scene {
    /// A root with glibc, a libibverbs of `abi` and the stock provider's configuration.
    fn new(abi: u32) -> Self {
        let folder = TempDir::new().unwrap();
        let root = folder.path().canonicalize().unwrap().join("a root");
        let provider =
            r#"int puts(const char *); int ferruledv_has_chains(void) { return puts(""); }"#;
        compile(&folder.path().join("provider"), "libferrule.so.1", provider);
        libibverbs(&root.join(LIB).join("libibverbs.so.1.14"), abi, "");
        let versions = r#"const char *v[] = { "", "GLIBC_2.2.5", "GLIBC_2.17" };"#;
        compile(&root.join(LIB).join("libc.so.6"), "libc.so.6", versions);
        fs::create_dir_all(root.join("etc/libibverbs.d")).unwrap();
        let scene = Self { folder, root };
        fs::write(scene.stock_driver(), STOCK_LINE).unwrap();
        scene
    }

    fn stock_driver(&self) -> PathBuf {
        self.root.join("etc/libibverbs.d/erdma.driver")
    }

    /// Returns what the installer prints, or its complaint.
    fn run(&self, folder: &Path, remove: bool) -> Result<String, String> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ferrule-install-provider"));
        match remove {
            true => command.arg("--remove"),
            false => command
                .arg("--provider")
                .arg(self.folder.path().join("provider")),
        };
        let output = command.arg(folder).output().unwrap();
        match output.status.success() {
            true => Ok(String::from_utf8(output.stdout).unwrap()),
            false => Err(String::from_utf8(output.stderr).unwrap()),
        }
    }

    fn install(&self) -> Result<String, String> {
        self.run(&self.root, false)
    }

    fn files(&self) -> Vec<(PathBuf, Option<Vec<u8>>)> {
        let entries = walkdir::WalkDir::new(self.folder.path()).sort_by_file_name();
        let paths = entries.into_iter().map(|entry| entry.unwrap().into_path());
        Vec::from_iter(
            paths
                .filter(|path| !path.is_dir())
                .map(|path| (path.clone(), fs::read(path).ok())),
        )
    }

    /// Checks that an installation is refused with `cause`, and changes nothing.
    fn refuses(&self, cause: &str) {
        let before = self.files();
        let complaint = self.install().unwrap_err();
        assert!(complaint.contains(cause), "{complaint}");
        assert_eq!(self.files(), before);
    }
}

#[test]
fn a_root_gets_the_provider_for_every_abi_and_removal_restores_it() {
    let scene = Scene::new(34);
    let shared = scene.folder.path().join("hard link");
    fs::hard_link(scene.stock_driver(), &shared).unwrap();
    let before = scene.files();

    assert!(
        scene
            .install()
            .unwrap()
            .contains("libibverbs.so.1.14: private ABI 34")
    );
    for abi in [34, 65] {
        let link = format!("{LIB}/libibverbs/libferrule-local-rdmav{abi}.so");
        let provider = fs::read(scene.folder.path().join("provider")).unwrap();
        assert_eq!(fs::read(scene.root.join(link)).unwrap(), provider);
    }
    assert!(fs::read(scene.stock_driver()).unwrap().starts_with(b"#"));
    assert_eq!(fs::read_to_string(shared).unwrap(), STOCK_LINE);

    let installed = scene.files();
    assert!(!scene.install().unwrap().contains("wrote"));
    assert_eq!(scene.files(), installed);
    scene.run(&scene.root, true).unwrap();
    assert_eq!(scene.files(), before);
}

#[test]
fn environments_in_a_root_are_served_but_not_homes_or_condas_cache() {
    let scene = Scene::new(34);
    for prefix in [
        "/opt/conda",
        "/home/someone/conda",
        "/opt/conda/pkgs/rdma-core",
    ] {
        libibverbs(
            &scene.root.join(format!(".{prefix}/lib/libibverbs.so.1.18")),
            65,
            prefix,
        );
    }
    fs::write(
        scene
            .root
            .join("usr/lib/libibverbs.cpython-314-x86_64-linux-gnu.so"),
        "\x7fELF\x02 pyverbs, and no library",
    )
    .unwrap();
    let cached = scene.root.join("opt/conda/pkgs/rdma-core/info");
    fs::create_dir(&cached).unwrap();
    fs::write(cached.join("index.json"), "{}").unwrap();
    assert_eq!(scene.install().unwrap().matches("private ABI").count(), 2);
    assert!(
        scene
            .root
            .join("opt/conda/etc/libibverbs.d/ferrule-local.driver")
            .exists()
    );
}

#[test]
fn a_part_of_a_root_is_refused_and_left_alone() {
    let scene = Scene::new(34);
    let before = scene.files();
    let complaint = scene.run(&scene.root.join("usr"), false).unwrap_err();
    assert!(complaint.contains("name the root"), "{complaint}");
    assert_eq!(scene.files(), before);
}

#[test]
fn an_unknown_abi_is_refused() {
    Scene::new(66).refuses("does not know its private ABI");
}

#[test]
fn a_root_whose_glibc_is_too_old_or_missing_is_refused() {
    let scene = Scene::new(34);
    let libc = scene.root.join(LIB).join("libc.so.6");
    compile(&libc, "libc.so.6", "");
    scene.refuses("the provider needs GLIBC_2.");
    fs::remove_file(libc).unwrap();
    scene.refuses("has no libc.so.6");
}

#[test]
fn a_link_that_leads_out_of_the_root_is_not_followed() {
    let scene = Scene::new(34);
    symlink(scene.folder.path(), scene.root.join(LIB).join("libibverbs")).unwrap();
    scene.refuses("looks for providers outside this folder");
}

#[test]
fn a_damaged_library_and_a_folder_with_none_are_named() {
    let scene = Scene::new(34);
    let library = scene.root.join(LIB).join("libibverbs.so.1.14");
    fs::write(&library, &fs::read(&library).unwrap()[..200]).unwrap();
    scene.refuses("libibverbs.so.1.14: ");
    fs::remove_file(library).unwrap();
    scene.refuses("has no libibverbs");
    let missing = scene.run(&scene.root.join("nowhere"), false).unwrap_err();
    assert!(missing.contains("nowhere: No such file"), "{missing}");
}
