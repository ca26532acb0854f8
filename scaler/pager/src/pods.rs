//! Finds a pod's cgroup from nothing but its UID, so that nothing a tenant writes can lead to another pod's.

use std::path::{Path, PathBuf};

use crate::cgroup::{Cgroup, children};

/// The deepest layout is that of a kubelet with a cgroup root of its own, as in kind.
const MAX_DEPTH: usize = 5;

/// The cgroup of the pod with this UID. `root` is where the node's cgroups are mounted, or any folder between that
/// and its pods.
pub fn find_pod_cgroup(root: &Path, uid: &str) -> Option<Cgroup> {
    let of_version_1 = root.join("memory");
    Cgroup::open(&find(if of_version_1.is_dir() { &of_version_1 } else { root }, uid, MAX_DEPTH)?).ok()
}

/// The kubelet's cgroupfs driver names a pod's folder `podUID`, and its systemd driver `PARENT-podUID.slice` with
/// underscores for dashes. The search never enters a pod's folder, where an app might have made one of such a name.
fn find(folder: &Path, uid: &str, depth: usize) -> Option<PathBuf> {
    let slice_suffix = format!("-pod{}.slice", uid.replace('-', "_"));
    children(folder).find_map(|child| {
        let name = child.file_name()?.to_str()?;
        if name.strip_prefix("pod") == Some(uid) || name.ends_with(&slice_suffix) {
            return Some(child);
        }
        let holds_pods =
            name.starts_with("kube") && !name.contains("-pod") || ["burstable", "besteffort"].contains(&name);
        (holds_pods && depth > 1).then(|| find(&child, uid, depth - 1))?
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const UID: &str = "0a1b-2c3d";

    fn found_in(folders: &[&str], uid: &str) -> Option<String> {
        let root = tempfile::tempdir().unwrap();
        for folder in folders {
            fs::create_dir_all(root.path().join(folder)).unwrap();
            fs::write(root.path().join(folder).join("memory.current"), "1").unwrap();
        }
        let cgroup = find_pod_cgroup(root.path(), uid)?;
        Some(cgroup.path().strip_prefix(root.path()).unwrap().to_str().unwrap().into())
    }

    #[test]
    fn a_pod_is_found_under_either_driver_and_in_any_class() {
        for folder in [
            "kubepods/pod0a1b-2c3d",
            "memory/kubepods/burstable/pod0a1b-2c3d",
            "kubepods.slice/kubepods-pod0a1b_2c3d.slice",
            "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod0a1b_2c3d.slice",
            "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-burstable.slice/kubelet-kubepods-burstable-pod0a1b_2c3d.slice",
        ] {
            assert_eq!(found_in(&["kubepods/podother", folder], UID).as_deref(), Some(folder));
        }
    }

    #[test]
    fn no_other_cgroup_is_taken_for_the_pod() {
        let others = [
            "kubepods/pod0a1b-2c3d4",
            "kubepods/podother/pod0a1b-2c3d",
            "kubepods.slice/kubepods-podother.slice/kubepods-pod0a1b_2c3d.slice",
            "system.slice/pod0a1b-2c3d",
        ];
        for uid in [UID, "", "other/..", "../system.slice"] {
            assert_eq!(found_in(&others, uid), None, "{uid}");
        }
    }
}
