//! Reviews the objects that Tidegate would serve: first each by itself, and then all of them together.

use std::collections::BTreeSet;

use tidegate_api::gateway::CLASS;
use tidegate_api::{
    Admit, Class, DomainMapping, Findings, Kind, Object, RevisionTemplate, Scaling, Settings, keys,
};
use tidegate_core::preview::{self, Impact};

use crate::Compatibility::{Different, Refused};
use crate::plan::Plan;
use crate::stored::{self, Children};
use crate::{Input, Remark, ingress};

/// Objects of other kinds are in the report only if something is wrong with them.
const REPORTED: [Kind; 12] = [
    Kind::Service,
    Kind::Configuration,
    Kind::Revision,
    Kind::Route,
    Kind::DomainMapping,
    Kind::Ingress,
    Kind::Gateway,
    Kind::HttpRoute,
    Kind::GrpcRoute,
    Kind::TcpRoute,
    Kind::TlsRoute,
    Kind::ListenerSet,
];

pub(crate) fn review_all(plan: &mut Plan, settings: &Settings) {
    let (children, mut refused) = (Children::from_inputs(plan.inputs), BTreeSet::new());
    for (id, input) in plan.inputs.iter().enumerate() {
        let Some(remarks) = review(input, &children, settings) else { continue };
        if remarks.iter().any(|remark| remark.standing == Refused) {
            refused.insert(id);
        }
        plan.report(id, remarks);
    }
    let (mut origins, mut objects) = (Vec::new(), Vec::new());
    for (origin, decoded) in plan.decoded().into_iter().filter(|(origin, _)| !refused.contains(origin)) {
        match decoded {
            Ok(object) => {
                origins.push(origin);
                objects.push(object);
            }
            Err(why) => plan.remark(origin, Refused, "spec", format!("it gives no valid object: {why}")),
        }
    }
    // No Secret is read, so that the right to list objects is enough.
    for (origin, problems) in
        origins.into_iter().zip(preview::problems(&objects, settings.clone(), [].into()))
    {
        for problem in problems.into_iter().filter(|_| !plan.inputs[origin].is_child()) {
            let standing = match problem.impact {
                Impact::Absent => continue,
                Impact::Differs => Different,
                _ => Refused,
            };
            plan.report(origin, [Remark::from_finding(standing, &problem.finding)]);
        }
    }
}

/// Returns `None` for an object that plays no part in a migration, and for a child that its parent's entry already
/// covers.
fn review(input: &Input, children: &Children, settings: &Settings) -> Option<Vec<Remark>> {
    if Kind::find(input.text("/apiVersion"), input.text("/kind"))
        .is_some_and(|kind| !REPORTED.contains(&kind))
    {
        return None;
    }
    let mut object = match &input.object {
        Some(Ok(object)) => object.clone(),
        Some(Err(findings)) => return Some(remarks_from_findings(findings).collect()),
        None => return ingress::review_removed_version(input).map(|remark| vec![remark]),
    };
    let is_routed = keys::label(object.meta(), keys::ROUTING_STATE) != Some("reserve");
    if input.is_child() && !(object.kind() == Kind::Revision && is_routed) {
        return None;
    }
    object.apply_defaults(None, settings);
    let findings = object.validate(None, settings);
    // A Revision that still gets traffic may come from an earlier template, so its parent's entry does not cover it.
    // It is reported if it is invalid.
    if input.is_child() && findings.is_ok() {
        return None;
    }
    let mut remarks: Vec<_> = remarks_from_findings(&findings).collect();
    match &object {
        Object::Service(service) => {
            remarks.extend(review_template(&service.spec.template, settings));
            if let Some(remark) = children.new_revision(input) {
                remarks.push(remark);
            }
            if let Some(remark) = stored::new_url(input, &service.metadata, settings) {
                remarks.push(remark);
            }
        }
        Object::Configuration(configuration) => {
            remarks.extend(review_template(&configuration.spec.template, settings))
        }
        Object::Route(route) => {
            if let Some(remark) = stored::new_url(input, &route.metadata, settings) {
                remarks.push(remark);
            }
        }
        Object::DomainMapping(mapping) => {
            if let Some(remark) = review_reference(mapping) {
                remarks.push(remark);
            }
        }
        Object::Ingress(ingress) => ingress::review(ingress, &mut remarks),
        Object::Gateway(gateway) if gateway.spec.gateway_class_name != CLASS => {
            remarks.push(Remark::new(
                Different,
                "spec.gatewayClassName",
                format!("Tidegate serves it once its class is {CLASS}"),
            ));
        }
        _ => {}
    }
    Some(remarks)
}

fn remarks_from_findings(findings: &Findings) -> impl Iterator<Item = Remark> {
    let errors = findings.errors.iter().map(|finding| Remark::from_finding(Refused, finding));
    errors.chain(findings.warnings.iter().map(|finding| Remark::from_finding(Different, finding)))
}

/// Remarks on what is valid, and so gets no warning from admission, but behaves differently than under Knative.
fn review_template(template: &RevisionTemplate, settings: &Settings) -> Vec<Remark> {
    let containers = template.spec.pod.containers.iter().enumerate();
    let unprobed = containers.filter(|(_, container)| container.readiness_probe.is_none());
    let note =
        "requests come sooner than under Knative; if they need this container, give it a readiness probe";
    let mut remarks: Vec<_> = unprobed
        .map(|(index, _)| Remark::new(Different, format!("spec.template.spec.containers[{index}]"), note))
        .collect();
    let annotations = template.metadata.annotations.clone().unwrap_or_default();
    if Scaling::resolve(&annotations, 0, settings).class == Class::Other {
        let subject = format!("spec.template.metadata.annotations[{}]", keys::CLASS);
        let note =
            "there is no PodAutoscaler; have that autoscaler scale the Deployment <revision>-deployment";
        remarks.push(Remark::new(Different, subject, note));
    }
    remarks
}

fn review_reference(mapping: &DomainMapping) -> Option<Remark> {
    let target = &mapping.spec.ref_;
    let (standing, note) = match Kind::find(&target.api_version, &target.kind) {
        Some(Kind::Service | Kind::Route) => return None,
        Some(Kind::KubeService) => {
            (Different, "unless it is a Route's own, it needs a selector, a cluster IP and port 80")
        }
        _ => (
            Refused,
            "this kind cannot be mapped; refer to a Knative Service, a Route or a Kubernetes Service",
        ),
    };
    Some(Remark::new(standing, "spec.ref", note))
}
