//! Why the kubelet cannot start a container, and whether its next try may succeed.

use k8s_openapi::api::core::v1::ContainerStatus;
use tidegate_core::{Fault, FaultKind};

const PULL_BACK_OFF: &str = "ImagePullBackOff";
/// How containerd and CRI-O say that the registry answered, and has no such image.
const NO_SUCH_IMAGE: &[&str] = &["code = NotFound", ": not found", "manifest unknown", "name unknown"];
/// How the kubelet says that a Secret, a ConfigMap or a key is missing, or that the image would run as root.
const BAD_CONFIG: &[&str] = &["\" not found", "couldn't find key", "runAsNonRoot", "non-root policy"];

/// What the kubelet failed to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Pull,
    Create,
}

/// A container's `waiting` state, where that is an error.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct StartError {
    container: String,
    step: Step,
    reason: String,
    message: String,
}

impl StartError {
    pub fn from_status(container: &ContainerStatus) -> Option<Self> {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        let reason = waiting.reason.clone()?;
        let step = match reason.as_str() {
            "ErrImagePull" | PULL_BACK_OFF | "RegistryUnavailable" => Step::Pull,
            "ErrImageNeverPull" | "InvalidImageName" | "SignatureValidationFailed" => Step::Pull,
            "CreateContainerConfigError" | "CreateContainerError" => Step::Create,
            _ => return None,
        };
        let message = waiting.message.clone().unwrap_or_else(|| reason.clone());
        Some(Self { container: container.name.clone(), step, reason, message })
    }

    /// Whether a retry is certain to fail in the same way. An error that we do not recognize is assumed to be
    /// transient.
    pub fn is_permanent(&self) -> bool {
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| self.message.contains(phrase));
        match self.reason.as_str() {
            "ErrImageNeverPull" | "InvalidImageName" | "SignatureValidationFailed" => true,
            "ErrImagePull" | PULL_BACK_OFF => mentions(NO_SUCH_IMAGE),
            "CreateContainerConfigError" => mentions(BAD_CONFIG),
            _ => false,
        }
    }

    /// Whether both are about the same step of the same container.
    pub fn continues(&self, earlier: &Self) -> bool {
        (&self.container, self.step) == (&earlier.container, earlier.step)
    }

    /// Whether a pull has been tried again since `earlier`, and has failed. The status stays at
    /// `ImagePullBackOff` while that pull runs, so a large image gets all the time that it needs.
    pub fn is_failed_retry_of(&self, earlier: &Self) -> bool {
        earlier.reason == PULL_BACK_OFF && self.reason != PULL_BACK_OFF
    }

    /// Whether a failed retry leaves the status unchanged, so that only the passing of time shows it.
    pub fn is_retried_silently(&self) -> bool {
        self.step == Step::Create
    }

    pub fn fault(&self, kind: FaultKind) -> Fault {
        Fault { kind, reason: self.reason.clone(), message: self.message.clone() }
    }
}
