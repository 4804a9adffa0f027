//! A guest's user, from the text of its `/etc/passwd` and `/etc/group`.

use tmpl_base::error::{Error, Result};

pub struct Account {
    pub name: String,
    pub uid: u32,
    pub home: Option<String>,
    pub groups: Vec<u32>,
}

impl Account {
    /// `name` or `uid`, with an optional `:group`. A number need not be listed.
    pub fn find(user: &str, passwd: &str, groups: &str) -> Result<Self> {
        let unknown = |what: &str, name: &str| {
            Error::failed(format!("the guest has no {what} `{name}`")).hint("create it in an earlier step")
        };
        let name = name_of(Some(user));
        let given = if name == "root" { Some(0) } else { name.parse().ok() };
        let row = rows(passwd).find(|row| row[0] == name || given.is_some() && number(row) == given);
        let uid = row.as_deref().and_then(number).or(given).ok_or_else(|| unknown("user", name))?;
        let field = |index: usize| row.as_ref().and_then(|row| row.get(index)).map(|&text| text.to_owned());
        let name = field(0).unwrap_or_else(|| name.to_owned());

        let mut primary = field(3).and_then(|gid| gid.parse().ok());
        if let Some((_, group)) = user.split_once(':') {
            let listed = rows(groups).find(|row| row[0] == group).and_then(|row| number(&row));
            primary = Some(listed.or(group.parse().ok()).ok_or_else(|| unknown("group", group))?);
        }
        let joined =
            rows(groups).filter(|row| row.get(3).is_some_and(|all| all.split(',').any(|it| it == name)));
        // Only a user who is given without a group has all of their groups.
        let groups =
            joined.filter(|_| !user.contains(':')).filter_map(|row| number(&row)).chain(primary).collect();
        Ok(Self { home: field(5), name, uid, groups })
    }

    /// `/etc/passwd` with this account under `UID:GID`, ahead of any other that has them.
    /// Root keeps its own line too, ahead of that, so that `start` still finds it by name.
    pub fn moved(&self, passwd: &str, ids: &str) -> Option<String> {
        let (own, others): (Vec<_>, Vec<_>) = rows(passwd).partition(|row| row[0] == self.name);
        let own = own.into_iter().next().filter(|row| row.len() > 3)?;
        let moved = [&own[..2], &[ids], &own[4..]].concat();
        let all = (self.uid == 0).then_some(own).into_iter().chain([moved]).chain(others);
        Some(all.map(|row| row.join(":") + "\n").collect())
    }
}

pub fn lists(table: &str, id: u32) -> bool {
    rows(table).any(|row| number(&row) == Some(id))
}

pub fn name_of(user: Option<&str>) -> &str {
    user.and_then(|user| user.split(':').next()).unwrap_or("root")
}

/// The lines of `/etc/passwd` or `/etc/group`, as their fields.
fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().map(|line| line.split(':').collect())
}

fn number(row: &[&str]) -> Option<u32> {
    row.get(2)?.parse().ok()
}
