//! `tidegate.dev/wake-with`: a request for a Service also wakes the Services that it depends on.

use crate::harness::{Namespace, condition, eventually, service};

#[tokio::test]
async fn a_request_wakes_a_dependency_and_a_stopped_one_is_named() {
    let namespace = Namespace::new("wake-with").await;
    for (name, dependency) in [("db", None), ("shop", Some("db")), ("blog", Some("db"))] {
        let mut app = service(name);
        app["spec"]["template"]["metadata"]["annotations"]["autoscaling.knative.dev/initial-scale"] =
            "0".into();
        if let Some(dependency) = dependency {
            app["metadata"]["annotations"]["tidegate.dev/wake-with"] = dependency.into();
        }
        namespace.apply(app).await;
        namespace.wait_ready(&format!("ksvc/{name}")).await;
    }
    assert_eq!(namespace.get("shop", "/").await.status, 200);
    namespace
        .wait_for("deployment/db-00001-deployment", |deployment| deployment["spec"]["replicas"] == 1)
        .await;

    namespace.kubectl("annotate ksvc/db serving.knative.dev/stopped=true").await.assert_success();
    let reports_the_stop = |blog: &_| condition(blog, "DependenciesReady")["reason"] == "DependencyStopped";
    let blog = namespace.wait_for("ksvc/blog", reports_the_stop).await;
    assert_eq!(condition(&blog, "DependenciesReady")["status"], "True");
    assert!(namespace.get("blog", "/").await.text().contains("needs db, which is stopped"));
    let events = async || {
        namespace.kubectl("get events --field-selector reason=DependencyStopped -o name").await.text()
    };
    eventually("the Event", async || (!events().await.is_empty()).then_some(())).await;
}
