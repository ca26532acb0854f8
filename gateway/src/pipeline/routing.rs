//! Finds the rule for a request.

use std::borrow::Cow;
use std::sync::Arc;

use tidegate_plugin::{Origin, Refusal, RequestState};
use tidegate_proto::{Listener, TAG_HEADER};

use super::connection_info::ConnectionInfo;
use super::session::Session;
use super::target;
use crate::host::host_name;
use crate::http::codec::ReceivedRequest;
use crate::router::{Rule, Table};

/// It also notes in `state` the port of the Gateway listener that the client dialled, and sets `session` if the rule
/// has session persistence.
pub(super) fn find_rule(
    table: &Table,
    request: &ReceivedRequest,
    connection: &ConnectionInfo,
    state: &mut RequestState,
    session: &mut Option<Box<Session>>,
) -> Result<Arc<Rule>, Refusal> {
    let matched = Matched::find(table, request, connection, &mut state.context.origin)?;
    let rule = matched.rule;
    *session = rule.session_persistence.as_ref().map(|policy| Session::read(policy, request));
    let chosen =
        if rule.branches.is_empty() { rule } else { choose_branch(rule, request, session.as_deref(), state) };
    matched.check_other_readings(table, request, chosen)?;
    Ok(chosen.clone())
}

/// The rule that a client's request would meet. It uses up no turn of a split.
pub(crate) fn find_without_effect(
    table: &Table,
    request: &mut ReceivedRequest,
    connection: &ConnectionInfo,
    origin: &mut Origin,
) -> Result<Arc<Rule>, Refusal> {
    request.edit_target(target::normalize)?;
    let matched = Matched::find(table, request, connection, origin)?;
    let mut chosen = matched.rule;
    while let Some(branch) = chosen.branches.first() {
        chosen = branch;
    }
    matched.check_other_readings(table, request, chosen)?;
    Ok(matched.rule.clone())
}

/// A request's rule, and where that was looked for.
struct Matched<'a> {
    rule: &'a Arc<Rule>,
    host: Cow<'a, str>,
    /// The Gateway's listener that shares the connection's port, and is asked first.
    shared: Option<Listener>,
    listener: Listener,
}

impl<'a> Matched<'a> {
    #[inline(always)]
    fn find(
        table: &'a Table,
        request: &'a ReceivedRequest,
        connection: &ConnectionInfo,
        origin: &mut Origin,
    ) -> Result<Self, Refusal> {
        let authority = request.authority();
        // An HTTP/1.0 request may name no host. Only a rule for every host can serve it.
        let no_match = || if authority.is_some() { Refusal::NO_ROUTE } else { Refusal::BAD_REQUEST };
        let Some(host) = host_name(authority.unwrap_or_default()) else { return Err(Refusal::BAD_REQUEST) };
        let listener = connection.listener;
        if let Some(port) = table.port(listener) {
            origin.port = Some(port.public);
            let section = table.section(listener, &host).ok_or(Refusal::NO_ROUTE)?;
            let server_name = connection.server_name.as_deref().unwrap_or_default();
            if port.tls && table.section(listener, server_name) != Some(section) || !connection.may_use(port)
            {
                return Err(Refusal::MISDIRECTED);
            }
        }
        let shared = table.shared_with(listener, origin.secure, &host);
        if let Some(shared) = shared
            && table.port(shared).is_some_and(|port| !connection.may_use(port))
            && table.section(shared, &host).is_some()
        {
            return Err(Refusal::MISDIRECTED);
        }
        let mut listeners = shared.into_iter().chain([listener]);
        let rule =
            listeners.find_map(|listener| table.find(listener, &host, request)).ok_or_else(no_match)?;
        Ok(Self { rule, host, shared, listener })
    }

    /// The app may read the path differently, and take it for one that a rule guards which is stricter than `chosen`.
    #[inline(always)]
    fn check_other_readings(
        &self,
        table: &Table,
        request: &ReceivedRequest,
        chosen: &Rule,
    ) -> Result<(), Refusal> {
        let (path, listeners) = (request.uri().path(), || self.shared.into_iter().chain([self.listener]));
        if !target::may_be_ambiguous(path)
            || !listeners().any(|listener| table.has_access_rules(listener, &self.host))
        {
            return Ok(());
        }
        for reading in target::readings(path)? {
            let other =
                listeners().find_map(|listener| table.find_for_path(listener, &self.host, request, &reading));
            if other.is_some_and(|other| !Arc::ptr_eq(other, self.rule) && !chosen.is_as_strict_as(other)) {
                return Err(Refusal::BAD_REQUEST);
            }
        }
        Ok(())
    }
}

/// A tag outranks a session, and a session outranks the weights.
fn choose_branch<'r>(
    rule: &'r Arc<Rule>,
    request: &ReceivedRequest,
    session: Option<&Session>,
    state: &mut RequestState,
) -> &'r Arc<Rule> {
    let tagged = request.text_of(TAG_HEADER).and_then(|tag| rule.branch_with_tag(tag));
    if let Some(branch) = tagged.or_else(|| session?.branch(rule)) {
        return branch;
    }
    let sticky = rule.sticky_branches.as_ref();
    let branch = sticky.and_then(|split| rule.branches.get(split.choose(request.header(), state)));
    branch.unwrap_or(rule).choose_branch()
}
