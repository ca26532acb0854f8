//! The main loop of the process back end. It applies edits of the files, carries out the engine's writes, and sends
//! observations to the engine.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tidegate_api::{Finding, Key, Kind, Object, PluginTypes, Settings, Summary};
use tidegate_core::{Action, Observation, Write};
use tidegate_manifest::{Diagnostic, Diagnostics, Severity, load_settings_over};
use tidegate_plugin::Registry;
use tidegate_scaler::BackendChannels;
use tokio::sync::{mpsc, watch};
use tokio::time::MissedTickBehavior;
use tracing::{error, info, warn};

use crate::acme::FolderStore;
use crate::apply::Plan;
use crate::commands::{Command, CommandError, CommandSender, Edit};
use crate::input::{Files, Input};
use crate::instance::Environment;
use crate::pages::Pages;
use crate::saver::Saver;
use crate::secrets::WantedSources;
use crate::state::{State, StateDir, StateError};
use crate::status_log::{self, GatewayPorts, StatusLogger};
use crate::store::{Id, Store};
use crate::supervisor::{StatusUpdate, Supervisor};

/// How often certificate folders are read again, so that a renewed certificate is picked up.
const FOLDER_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Up to this many objects, a change of status is saved by writing the whole state, which keeps `state.json` current.
const MAX_OBJECTS_WITHOUT_JOURNAL: usize = 1000;

/// What to run.
#[derive(Clone, Debug)]
pub struct Options {
    /// The files and folders that declare the apps.
    pub paths: Vec<PathBuf>,
    /// The settings file, if there is one.
    pub settings: Option<PathBuf>,
    /// The state folder.
    pub state_dir: PathBuf,
    /// For the URLs in the log.
    pub ports: GatewayPorts,
}

/// Why the back end cannot start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The state folder cannot be used.
    #[error(transparent)]
    State(#[from] StateError),
    /// The files are broken, and there is no earlier state of theirs to serve.
    #[error("the files cannot be used:\n{0}")]
    Input(Diagnostics),
    /// The thread that watches the files cannot be started.
    #[error("cannot watch the files: {0}")]
    Watch(io::Error),
}

/// The back end of `tidegate run`, which keeps objects in memory and runs instances as child processes.
pub struct ProcessBackend {
    scaler: BackendChannels,
    edits: mpsc::Receiver<Input>,
    events: mpsc::UnboundedReceiver<StatusUpdate>,
    commands: mpsc::Receiver<Command>,
    command_sender: CommandSender,
    pages: Pages,
    secrets: WantedSources,
    acme: FolderStore,
    paths: Vec<PathBuf>,
    settings: Arc<Settings>,
    environment: watch::Sender<Environment>,
    store: Store,
    supervisor: Supervisor,
    status_logger: StatusLogger,
    folder: Arc<StateDir>,
    saver: Saver,
    /// How many changes of status have been saved since the whole state was.
    journaled: usize,
    /// The warnings of the last edit, so that the next edit does not repeat them.
    warned: Vec<Finding>,
    /// The errors of the last edit, while it stands refused.
    refusals: Vec<String>,
    addressed: watch::Sender<bool>,
}

impl ProcessBackend {
    /// Opens the state folder, reads the files, and reports every object to the engine. Plugins may have the
    /// built-in types.
    pub async fn start(options: Options, scaler: BackendChannels) -> Result<Self, Error> {
        Self::start_with_plugins(options, scaler, PluginTypes::default().registry).await
    }

    /// Like [`Self::start`], where Plugins may have the types of `registry`.
    pub async fn start_with_plugins(
        options: Options,
        scaler: BackendChannels,
        registry: Registry,
    ) -> Result<Self, Error> {
        let (folder, state) = StateDir::open(&options.state_dir)?;
        let folder = Arc::new(folder);
        let defaults = Settings::default().with_plugin_types(registry);
        let files = Files { paths: options.paths, settings: options.settings, defaults };
        let (input, edits) = crate::watch::start(files.clone()).map_err(Error::Watch)?;
        let (environment, watched) = watch::channel(Environment::default());
        let (supervisor, events) = Supervisor::new(scaler.observer.clone(), watched);
        let (command_sender, commands) = mpsc::channel(1);
        let mut local = Self {
            scaler,
            edits,
            events,
            commands,
            command_sender: CommandSender(command_sender),
            pages: Pages::default(),
            secrets: WantedSources::default(),
            acme: FolderStore::new(&options.state_dir),
            paths: files.identity(),
            settings: input.settings.clone(),
            environment,
            store: Store::restore(state.objects.clone()),
            supervisor,
            status_logger: StatusLogger::new(options.ports),
            saver: Saver::start(folder.clone()),
            journaled: 0,
            folder,
            warned: Vec::new(),
            refusals: Vec::new(),
            addressed: watch::Sender::new(false),
        };
        if let Err(refusal) = local.apply(&input).await {
            if state.objects.is_empty() || state.paths != local.paths {
                return Err(Error::Input(refusal));
            }
            error!("the files cannot be used, so their last good state serves:\n{refusal}");
            local.serve_saved_state(state, &input, files.defaults);
        }
        local.scaler.observer.observe(Observation::Synced);
        Ok(local)
    }

    /// A handle for sending commands to the back end while it runs.
    pub fn command_sender(&self) -> CommandSender {
        self.command_sender.clone()
    }

    /// Resolves once every Service and Route that was there at the start has its host.
    pub fn addressed(&self) -> impl Future<Output = ()> + use<> {
        let mut addressed = self.addressed.subscribe();
        async move {
            let _ = addressed.wait_for(|&addressed| addressed).await;
        }
    }

    /// Serves until `shutdown` resolves. Then it stops every instance and saves the state.
    pub async fn run(mut self, shutdown: impl Future<Output = ()>) {
        tokio::pin!(shutdown);
        let issuer =
            tokio::spawn(tidegate_acme::run(self.acme.clone(), self.scaler.certificate_demand.clone()));
        let mut folders_due = tokio::time::interval(FOLDER_POLL_INTERVAL);
        folders_due.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            if !*self.addressed.borrow() {
                self.addressed.send_replace(self.store.objects().all(has_address));
            }
            tokio::select! {
                Some(write) = self.scaler.writes.recv() => self.execute(write),
                Some(sources) = self.scaler.sources.recv() => {
                    self.secrets = WantedSources(sources);
                    self.publish_secrets();
                }
                _ = folders_due.tick(), if self.secrets.has_folders() => self.publish_secrets(),
                Some(event) = self.events.recv() => self.supervisor.on_status_update(event),
                Some(event) = self.scaler.notices.recv() => status_log::log_event(event),
                Some(input) = self.edits.recv() => if let Err(refusal) = self.apply(&input).await {
                    error!("the edit is refused, and the last good state serves:\n{refusal}");
                },
                Some(command) = self.commands.recv() => self.handle_command(command).await,
                () = &mut shutdown => break,
            }
        }
        issuer.abort();
        if self.journaled > 0 {
            self.save_state();
        }
        tokio::join!(self.saver.flush(), self.supervisor.shutdown());
    }

    async fn handle_command(&mut self, command: Command) {
        match command {
            Command::List(reply) => {
                let summaries = self.store.objects().filter_map(Summary::from_object).collect();
                let _ = reply.send(summaries);
            }
            Command::Refusals(reply) => drop(reply.send(self.refusals.clone())),
            Command::Edit { kind, key, edit, done } => {
                let outcome = self.edit(kind, key, edit).await;
                let _ = done.send(outcome);
            }
        }
    }

    /// Changes the stored object, as `kubectl patch` would. The change is not part of the last applied manifest, so
    /// later edits of the files keep an annotation that it adds.
    async fn edit(&mut self, kind: Kind, key: Key, edit: Edit) -> Result<(), CommandError> {
        let not_found = || CommandError::NotFound(kind, key.clone());
        let mut object = self.store.get(&(kind, key.clone())).ok_or_else(not_found)?.clone();
        edit(&mut object);
        self.store.update(&object).map_err(|_| not_found())?;
        self.save_state();
        let saved = self.saver.flush().await;
        self.publish();
        if saved { Ok(()) } else { Err(CommandError::NotSaved) }
    }

    /// Carries out this write and all that are queued behind it.
    fn execute(&mut self, first: Write) {
        let mut outcomes = Vec::new();
        let mut next = Some(first);
        let mut changes_only_status = true;
        while let Some(Write { id, action }) = next {
            changes_only_status &=
                !matches!(action, Action::Create(_) | Action::Update(_) | Action::Delete(_));
            let outcome = match action {
                Action::Create(object) => self.store.create(&object),
                Action::Update(object) => self.store.update(&object),
                Action::UpdateStatus(object) => self.store.update_status(&object),
                Action::Delete(object) => self.store.delete(&object),
                Action::Scale { revision, tier, replicas, version } => {
                    self.supervisor.scale(&revision, tier, replicas, &version)
                }
                Action::Mark { revision, tier, instance, draining, version, .. } => {
                    self.supervisor.mark(&revision, tier, &instance, draining, &version)
                }
                Action::Fence { revision, version } => self.supervisor.fence(&revision, &version),
                Action::Doze { revision, instance, doze, .. } => {
                    self.supervisor.doze(&revision, &instance, doze)
                }
            };
            outcomes.push(Observation::Outcome(id, outcome));
            next = self.scaler.writes.try_recv().ok();
        }
        let changed = self.publish();
        if !changed.is_empty() {
            self.save_changes(&changed, changes_only_status);
        }
        for outcome in outcomes {
            self.scaler.observer.observe(outcome);
        }
    }

    /// Applies one reading of the files. If it has errors, nothing changes.
    async fn apply(&mut self, input: &Input) -> Result<(), Diagnostics> {
        let outcome = self.try_apply(input).await;
        self.refusals = outcome
            .as_ref()
            .err()
            .iter()
            .flat_map(|refusal| &refusal.errors)
            .map(ToString::to_string)
            .collect();
        outcome
    }

    async fn try_apply(&mut self, input: &Input) -> Result<(), Diagnostics> {
        let refusal = |errors| Err(Diagnostics { errors, warnings: Vec::new() });
        if !input.errors.is_empty() {
            return refusal(input.errors.clone());
        }
        let objects = &input.manifests.objects;
        let plan = Plan::new(&self.store, objects.iter().map(|loaded| &loaded.written), &input.settings);
        let locate = |severity, found: &[(usize, Finding)]| -> Vec<_> {
            found.iter().map(|(index, finding)| objects[*index].source.locate(severity, finding)).collect()
        };
        if !plan.errors.is_empty() {
            return refusal(locate(Severity::Error, &plan.errors));
        }
        self.warn([input.manifests.warnings.clone(), locate(Severity::Warning, &plan.warnings)].concat());

        let mut changes = plan.commit(&mut self.store);
        let environment = input.environment();
        if *self.environment.borrow() != environment {
            self.environment.send_replace(environment);
        }
        if input.settings != self.settings {
            changes.push("settings changed".into());
        }
        // Save before the engine sees the edit. Otherwise a crash could lose a generation from which a Revision was
        // already made, and that Revision's name would later be reused for another template.
        if let Err(why) = self.folder.save_settings(&input.settings_text) {
            error!("the settings are not being saved, though serving goes on: {why}");
        }
        self.save_state();
        self.saver.flush().await;

        let changes = if changes.is_empty() { "no object changed".into() } else { changes.join(", ") };
        info!("loaded the files: {changes}");
        if objects.is_empty() {
            warn!("the files declare no Service yet; one that is added will be served");
        }
        self.publish_all(input.settings.clone());
        Ok(())
    }

    /// Serves the saved state, because the files have errors. Secrets are never saved, so they are taken from the
    /// documents that are still valid.
    fn serve_saved_state(&mut self, state: State, input: &Input, defaults: Settings) {
        let mut environment = input.environment();
        environment.folders = state.folders;
        environment.sources.config_maps = state.config_maps;
        self.environment.send_replace(environment);
        self.publish_all(
            load_settings_over(defaults, self.folder.settings())
                .map_or_else(|_| input.settings.clone(), Arc::new),
        );
    }

    /// Reports the result of an edit to the engine: the settings, pages, Secrets and objects.
    fn publish_all(&mut self, settings: Arc<Settings>) {
        self.scaler.observer.observe(Observation::Settings(settings.clone()));
        self.settings = settings;
        let pages = self.pages.observations(
            &self.store,
            &self.settings,
            &self.environment.borrow().sources.config_maps,
        );
        for page in pages {
            self.scaler.observer.observe(page);
        }
        self.publish_secrets();
        self.publish();
        for object in self.store.objects() {
            if let Object::Revision(revision) = object {
                self.supervisor.sync_revision(revision, &self.settings);
            }
        }
    }

    fn publish_secrets(&self) {
        let secrets = self.secrets.read(&self.environment.borrow().sources, &self.acme);
        for observation in secrets {
            self.scaler.observer.observe(observation);
        }
    }

    /// Reports the store's changes to the engine. Returns what has changed.
    fn publish(&mut self) -> BTreeSet<Id> {
        let changed = self.store.take_changed();
        for id @ (kind, key) in &changed {
            if let Some(object) = self.store.get(id) {
                self.scaler.observer.observe(Observation::Object(object.clone()));
                self.status_logger.log_status(object);
                if let Object::Revision(revision) = object {
                    self.supervisor.sync_revision(revision, &self.settings);
                }
            } else {
                self.scaler.observer.observe(Observation::ObjectGone(*kind, key.clone()));
                self.status_logger.forget(id);
                if *kind == Kind::Revision {
                    self.supervisor.remove(key);
                }
            }
        }
        changed
    }

    /// The journal never grows longer than the state.
    fn save_changes(&mut self, changed: &BTreeSet<Id>, only_status: bool) {
        self.journaled += changed.len();
        if only_status && self.store.len() > MAX_OBJECTS_WITHOUT_JOURNAL.max(self.journaled) {
            self.saver
                .schedule_statuses(changed.iter().filter_map(|id| self.store.get(id).cloned()).collect());
        } else {
            self.save_state();
        }
    }

    fn save_state(&mut self) {
        self.journaled = 0;
        let environment = self.environment.borrow();
        self.saver.schedule(State {
            paths: self.paths.clone(),
            folders: environment.folders.clone(),
            config_maps: environment.sources.config_maps.clone(),
            objects: self.store.objects().cloned().collect(),
        });
    }

    fn warn(&mut self, warnings: Vec<Diagnostic>) {
        for warning in warnings.iter().filter(|warning| !self.warned.contains(&warning.finding)) {
            if warning.severity == Severity::Note { info!("{warning}") } else { warn!("{warning}") }
        }
        self.warned = warnings.into_iter().map(|warning| warning.finding).collect();
    }
}

fn has_address(object: &Object) -> bool {
    match object {
        Object::Service(service) => service.status.as_ref().is_some_and(|status| status.address.is_some()),
        Object::Route(route) => route.status.is_some(),
        _ => true,
    }
}
