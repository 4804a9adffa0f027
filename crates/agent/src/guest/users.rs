//! A guest's users, from its own files. The C library must not be asked: it would load the guest's code.

use std::fs;

use crate::{Failure, Reply};

#[derive(Clone)]
pub struct Account {
    pub name: String,
    pub home: String,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

/// Looks up `name` or `uid`, with an optional `:group`, by Docker's rules, which the image's entrypoint has too:
/// a number need not be in the files, and only a user who is given without a group has all of their groups.
pub fn look_up(user: &str) -> Reply<Account> {
    let (user, group) = user.split_once(':').map_or((user, None), |(user, group)| (user, Some(group)));
    let unknown = |what: &str, name: &str| {
        Failure::new(format!("the guest has no {what} `{name}`")).hint("create it in an earlier step")
    };
    let number = if user == "root" { Some(0) } else { user.parse().ok() };
    let listed = table("/etc/passwd").into_iter().find_map(|row| {
        let [name, _, uid, gid, _, home, ..] = row.as_slice() else { return None };
        let (uid, gid) = (uid.parse().ok()?, gid.parse().ok()?);
        let home = if home.is_empty() { "/" } else { home }.to_owned();
        let account = Account { name: name.clone(), home, uid, gid, groups: Vec::new() };
        number.map_or(name == user, |number| number == uid).then_some(account)
    });
    let joins_groups = listed.is_some() && group.is_none();
    let bare = number.map(|uid| {
        let (name, home) = if uid == 0 { ("root", "/root") } else { (user, "/") };
        Account { name: name.into(), home: home.into(), uid, gid: 0, groups: Vec::new() }
    });
    let mut account = listed.or(bare).ok_or_else(|| unknown("user", user))?;

    let groups = table("/etc/group");
    let id = |row: &Vec<String>| row.get(2)?.parse::<u32>().ok();
    if let Some(group) = group {
        let named = groups.iter().find(|row| row[0] == group).and_then(id);
        account.gid = named.or(group.parse().ok()).ok_or_else(|| unknown("group", group))?;
    }
    let member =
        |row: &&Vec<String>| row.get(3).is_some_and(|members| members.split(',').any(|m| m == account.name));
    let joined = groups.iter().filter(|row| joins_groups && member(row)).filter_map(id);
    account.groups = joined.filter(|&gid| gid != account.gid).chain([account.gid]).collect();
    Ok(account)
}

fn table(path: &str) -> Vec<Vec<String>> {
    read_plain(path).lines().map(|line| line.split(':').map(String::from).collect()).collect()
}

/// Empty unless it is a plain file: a pipe in its place would hang the agent.
pub fn read_plain(path: &str) -> String {
    let bytes = fs::metadata(path).ok().filter(fs::Metadata::is_file).and_then(|_| fs::read(path).ok());
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
}
