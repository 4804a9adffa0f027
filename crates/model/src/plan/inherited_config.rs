//! What forks take from their base. Only the base itself can tell, so this is learnt while that is built. The pin
//! fixes it, and so it needs no place in a lock or a fingerprint.

use serde::{Deserialize, Serialize};

use crate::project::Env;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Inherited {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    /// How many stages of `start` and `ready` a base that tmpl made has. They run before the template's.
    pub stages: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<f64>,
    /// The variables of a base that tmpl made, if it has no configuration to hold them.
    #[serde(skip_serializing_if = "Env::is_empty")]
    pub env: Env,
}

impl Inherited {
    /// From an image's `USER` and `WORKDIR`, either of which may be empty.
    pub fn configured(user: Option<String>, workdir: Option<String>) -> Self {
        let (user, workdir) = (user.unwrap_or_default(), workdir.unwrap_or_default());
        let user = user.trim_end_matches(':');
        let user = if user.starts_with(':') { format!("0{user}") } else { user.to_owned() };
        let folder = workdir.trim_matches('/');
        Self {
            user: Some(user).filter(|user| !user.is_empty()),
            cwd: (!workdir.is_empty()).then(|| format!("/{folder}")),
            ..Self::default()
        }
    }

    /// Adds what `inherit.sh` printed. `None` if that is no shell text.
    pub fn with_baked(mut self, printed: &str, has_config: bool) -> Option<Self> {
        let words = shlex::split(printed)?;
        let (settings, exports) = words.split_at(words.iter().take_while(|word| word.contains('=')).count());
        for (name, value) in settings.iter().filter_map(|word| word.split_once('=')) {
            match name {
                // An image of tmpl's begins as root, and its entrypoint changes to the user.
                "user" if self.user.as_deref().is_none_or(|user| user == "0:0") => {
                    self.user = Some(value.to_owned());
                }
                "cwd" => _ = self.cwd.get_or_insert_with(|| value.to_owned()),
                "stages" => self.stages = value.parse().ok()?,
                "timeout" => self.timeout_seconds = value.parse().ok(),
                _ => {}
            }
        }
        let variables = exports.iter().filter(|_| !has_config).filter_map(|word| word.split_once('='));
        self.env = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        Some(self)
    }
}
