//! Repositories that do not exist yet. Some services hide them as they hide other people's, and ECR makes none.

use tmpl_base::error::{Error, Kind, Result};
use tmpl_model::pin::Reference;

use super::Registry;
use crate::oci::{Fetched, Lookup};

impl Registry {
    /// Refuses, before any work, the templates whose first push would be refused, and names them all.
    pub(super) async fn admit_repositories(&self, templates: &[&str]) -> Result<()> {
        let mut refusal: Option<Error> = None;
        for template in templates {
            let repository = self.name.repository(template)?;
            if self.labelled_image(&repository, &self.name_tag(self.context.arch)).await?.is_some() {
                continue;
            }
            self.refuse_foreign_repository(template).await?;
            match self.client.check_push(&repository).await {
                Ok(()) => {}
                Err(error) if error.kind() == Kind::Failed => {
                    refusal = Some(match refusal {
                        Some(first) => joined(first, &error),
                        None => error,
                    });
                }
                Err(error) => return Err(error),
            }
        }
        refusal.map_or(Ok(()), Err)
    }

    /// Takes a hidden repository for a new one. No name moves on that guess: once tmpl has pushed there, the
    /// client knows that it exists, and a denial is an error.
    pub(super) async fn look_up(&self, reference: &Reference) -> Result<Option<Fetched>> {
        let found = self.client.look_up(reference).await?;
        let Lookup::Hidden(denial) = found else {
            self.hidden.borrow_mut().remove(&reference.repository);
            return found.seen();
        };
        let name = reference.name();
        self.context
            .ui
            .note_once(&format!("{name} does not exist yet, or these credentials may not read it"));
        self.hidden.borrow_mut().insert(reference.repository.clone(), denial);
        Ok(None)
    }
}

fn joined(first: Error, next: &Error) -> Error {
    let hints = next.report().hints.iter().filter(|hint| !first.report().hints.contains(hint));
    let hints: Vec<_> = hints.collect();
    hints.into_iter().fold(first.detail(next.to_string()), Error::hint)
}
