//! The HorizontalPodAutoscaler of a Revision in the HPA class.

use serde_json::{Value, json};
use tidegate_api::{Class, Metric, Revision, Scaling, Settings, keys};
use tidegate_core::Tier;

use super::{deployment_name, metadata, name};

/// `None` for any other class.
pub(in crate::workloads) fn hpa(revision: &Revision, settings: &Settings) -> Option<Value> {
    let scaling = Scaling::resolve(&revision.metadata.annotations.clone().unwrap_or_default(), 0, settings);
    if scaling.class != Class::Hpa {
        return None;
    }
    let max_replicas = i32::MAX.cast_unsigned();
    let mut spec = json!({
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": deployment_name(name(revision), Tier::Full)},
        "minReplicas": scaling.min.clamp(1, max_replicas),
        "maxReplicas": scaling.max.unwrap_or(max_replicas).clamp(1, max_replicas),
    });
    if let (Metric::Other(metric), Some(target)) = (&scaling.metric, scaling.target) {
        spec["metrics"] = json!([metric_spec(metric, target)]);
    }
    if keys::annotation(&revision.metadata, keys::WINDOW).is_some() {
        let rules = json!({"stabilizationWindowSeconds": scaling.window.as_secs()});
        spec["behavior"] = json!({"scaleUp": rules, "scaleDown": rules});
    }
    let metadata = metadata(revision, name(revision));
    Some(
        json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": metadata, "spec": spec}),
    )
}

fn metric_spec(metric: &str, target: f64) -> Value {
    let average = |quantity: String| json!({"type": "AverageValue", "averageValue": quantity});
    let resource =
        |target: Value| json!({"type": "Resource", "resource": {"name": metric, "target": target}});
    match metric {
        "cpu" => resource(json!({"type": "Utilization", "averageUtilization": target.ceil() as i32})),
        "memory" => resource(average(format!("{}Mi", target.ceil()))),
        _ => {
            let target = average(format!("{}m", (target * 1000.0).ceil()));
            json!({"type": "Pods", "pods": {"metric": {"name": metric}, "target": target}})
        }
    }
}
