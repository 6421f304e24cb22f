//! Each object as the management cluster has it, and as the files would leave it. None is read twice.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use capstan_api::contract::CORE_GROUP;
use capstan_api::meta::group_of;
use capstan_client::References;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client};
use serde::Serialize;
use serde_json::{Value, json};

use super::edit;
use crate::kinds::{self, Kind};
use crate::management::answer;
use crate::manifest::Object;
use crate::variables;

const CURRENT: &str = "v1beta2";
const UNREADABLE: &str = "cannot read the management cluster";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct Name {
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

/// Both are in one API version, and null where there is no such object.
#[derive(Default)]
pub struct Versions {
    pub live: Value,
    pub edited: Value,
    /// What the file's schema has to say.
    pub warnings: Vec<String>,
}

pub struct World {
    pub client: Client,
    pub references: References,
    files: BTreeMap<Name, Object>,
    read: HashMap<(Name, String), Rc<Versions>>,
    listed: HashMap<(String, Option<String>), Rc<Vec<Value>>>,
}

impl Name {
    /// `reference` has a `kind`, a `name`, and an `apiVersion` or `apiGroup`.
    pub fn referred_to(reference: &Value, namespace: &str) -> Option<Self> {
        let group = reference["apiGroup"].as_str().or_else(|| reference["apiVersion"].as_str().map(group_of))?;
        Some(Self::new(group, reference["kind"].as_str()?, namespace, reference["name"].as_str()?))
    }

    pub fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self { group: group.into(), kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    pub fn of(object: &Value) -> Self {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        Self::new(group_of(text("/apiVersion")), text("/kind"), text("/metadata/namespace"), text("/metadata/name"))
    }

    pub fn is_core(&self, kind: &str) -> bool {
        self.group == CORE_GROUP && self.kind == kind
    }

    pub fn is_secret(&self) -> bool {
        self.group.is_empty() && self.kind == "Secret"
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}/{}", self.kind, self.namespace, self.name)
    }
}

impl Versions {
    pub fn changed_fields(&self) -> Vec<String> {
        edit::changed_fields(&self.live, &self.edited)
    }

    pub fn is_changed(&self) -> bool {
        self.live.is_null() != self.edited.is_null() || !self.changed_fields().is_empty()
    }
}

impl World {
    /// `asked` is the flag's namespace. Of two objects with one name the later counts, as after `kubectl apply`.
    pub fn new(client: &Client, asked: Option<&str>, objects: Vec<Object>) -> Result<Self> {
        let mut files = BTreeMap::new();
        for mut object in objects {
            let namespace = object.namespace().or(asked).unwrap_or(client.default_namespace()).to_owned();
            let is_asked = asked.is_none_or(|asked| asked == namespace);
            ensure!(is_asked, "{object}: its namespace, {namespace}, is not the one given with -n");
            ensure!(
                ![object.name(), &namespace].into_iter().any(variables::occur_in),
                "{object}: it has variables; to fill them in, pipe from `clusterctl generate yaml --from`"
            );
            object.value["metadata"]["namespace"] = namespace.into();
            files.insert(Name::of(&object.value), object);
        }
        let references = References::new(client.clone());
        Ok(Self { client: client.clone(), references, files, read: HashMap::new(), listed: HashMap::new() })
    }

    pub fn in_files(&self) -> Vec<Name> {
        self.files.keys().cloned().collect()
    }

    pub fn file(&self, name: &Name) -> Option<&Object> {
        self.files.get(name)
    }

    /// As if the files did not have it.
    pub fn leave_out(&mut self, name: &Name) {
        self.files.remove(name);
    }

    /// For a message.
    pub fn place(&self, name: &Name) -> String {
        self.file(name).map_or_else(|| name.to_string(), Object::to_string)
    }

    /// A kubeadm kind comes in the current version, and any other in the file's, or else in `api_version`.
    pub async fn get(&mut self, name: &Name, api_version: Option<&str>) -> Result<Rc<Versions>> {
        let file = self.files.get(name);
        let version = match file.map(Object::api_version).or(api_version) {
            _ if Kind::named(&name.kind).is_some() => CURRENT.to_owned(),
            Some(api_version) => api_version.rsplit('/').next().unwrap_or_default().to_owned(),
            None if name.group == CORE_GROUP => CURRENT.to_owned(),
            None => self.references.resource(&name.group, &name.kind).await?.version,
        };
        file.map_or(Ok(()), Object::require_decrypted)?;
        let key = (name.clone(), version);
        if let Some(known) = self.read.get(&key) {
            return Ok(known.clone());
        }
        let api = self.api(&name.group, &key.1, &name.kind, Some(&name.namespace));
        let live = json!(answer(api.get_opt(&name.name)).await.context(UNREADABLE)?);
        let mut versions = Versions { edited: live.clone(), live, warnings: Vec::new() };
        if let Some(file) = file {
            let wanted =
                kinds::in_current_version(file, &mut versions.warnings).context("admission would refuse this")?;
            versions.edited = edit::applied(&versions.live, &wanted)?;
        }
        Ok(self.read.entry(key).or_insert(Rc::new(versions)).clone())
    }

    /// In the current version, and empty if the kind is not installed. With no namespace, in all of them.
    pub async fn list(&mut self, group: &str, kind: &str, namespace: Option<&str>) -> Result<Rc<Vec<Value>>> {
        let key = (kind.to_owned(), namespace.map(str::to_owned));
        if let Some(known) = self.listed.get(&key) {
            return Ok(known.clone());
        }
        let api = self.api(group, CURRENT, kind, namespace);
        let list = async {
            match api.list(&ListParams::default()).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
                listed => anyhow::Ok(listed?.items.iter().map(|item| json!(item)).collect()),
            }
        };
        let items = answer(list).await.context(UNREADABLE)?;
        Ok(self.listed.entry(key).or_insert(Rc::new(items)).clone())
    }

    /// Reads no content.
    pub async fn has_secret(&self, name: &Name) -> Result<bool> {
        let api = self.api("", "v1", "Secret", Some(&name.namespace));
        Ok(answer(api.get_metadata_opt(&name.name)).await?.is_some())
    }

    fn api(&self, group: &str, version: &str, kind: &str, namespace: Option<&str>) -> Api<DynamicObject> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        }
    }
}
