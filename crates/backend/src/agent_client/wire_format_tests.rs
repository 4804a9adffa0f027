//! What running forks speak, byte for byte. See `docs/formats.md` before changing an expectation.

use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use tmpl_agent::files::{Entry, Kind, Sender};
use tmpl_agent::mux::Mux;
use tmpl_agent::protocol::{self, Control, Event, Request};
use tmpl_agent::{Reply, container_protocol};

use crate::testing::wire_format::assert_pinned;

#[test]
fn requests_keep_their_form() {
    let requests = [
        concat!(
            r#"{"Exec":{"argv":["id"],"env":{"A":"b"},"user":"box","ids":{"uid":1,"gid":2,"groups":[3]},"cwd":"/","#,
            r#""confined":true,"filter":[[6,0,1,2]],"terminal":{"columns":80,"rows":24},"split_output":true,"#,
            r#""has_input":true,"timeout":{"secs":1,"nanos":2},"is_untracked":true}}"#,
        ),
        r#"{"Unpack":"/a"}"#,
        r#"{"Copy":{"path":"/a","name":[98],"umask":18,"owner":"box"}}"#,
        r#"{"Read":"/a"}"#,
        r#"{"Connect":80}"#,
        r#"{"Boot":"id"}"#,
        r#"{"MakeFolder":"/a"}"#,
    ];
    assert_pinned::<Request>(&requests);
    assert_pinned::<container_protocol::Request>(&requests);
}

#[test]
fn what_is_said_of_a_command_keeps_its_form() {
    assert_pinned::<Control>(&[
        r#"{"Signal":15}"#,
        r#"{"Resize":{"columns":80,"rows":24}}"#,
        r#"{"Taken":["Out",1]}"#,
        r#"{"Close":"Err"}"#,
        r#""EndInput""#,
    ]);
    assert_pinned::<Reply<Event>>(&[
        r#"{"Ok":"Started"}"#,
        r#"{"Ok":{"Fed":1}}"#,
        r#"{"Ok":{"Exited":{"code":1,"memory_kill":true}}}"#,
        r#"{"Ok":"TimedOut"}"#,
        r#"{"Err":{"message":"a","hints":["b"],"cause":"Other"}}"#,
        r#"{"Err":{"message":"a","hints":[],"cause":"Usage"}}"#,
        r#"{"Err":{"message":"a","hints":[],"cause":"Disconnected"}}"#,
    ]);
    assert_eq!(protocol::frame(protocol::STDERR, b"a"), b"\x02\x01\0\0\0a");
    assert_eq!(protocol::WINDOW, 512 << 10);
}

#[test]
fn a_tree_keeps_its_form() {
    assert_pinned::<Kind>(&[
        r#"{"File":{"size":9,"parts":[{"start":1,"end":2}]}}"#,
        r#""Folder""#,
        r#"{"Symlink":[97]}"#,
        r#"{"HardLink":[97]}"#,
        r#""Fifo""#,
        r#""Socket""#,
        r#"{"Device":{"block":true,"major":1,"minor":2}}"#,
    ]);
    let text = concat!(
        r#"{"name":[97],"kind":{"File":{"size":1,"parts":null}},"mode":420,"owner":[1,2],"mtime":[3,4],"#,
        r#""xattrs":[["user.a",[98]]]}"#,
    );
    let (entry, mut sent) = (serde_json::from_str::<Entry>(text).unwrap(), Vec::new());
    let fill = |out: &mut Sender<_>| {
        out.entry(&entry).and(out.bytes(&b"x"[..], String::new)).and(out.warn("a".into()))
    };
    Sender::send(&mut sent, fill).unwrap();
    let frame = |tag: u8, body: &str| [&[tag, body.len() as u8, 0, 0, 0], body.as_bytes()].concat();
    let frames = [
        frame(0, &format!(r#"{{"Ok":{{"Entry":{text}}}}}"#)),
        frame(1, "x"),
        frame(0, r#"{"Ok":{"Warning":"a"}}"#),
        frame(0, r#"{"Ok":"End"}"#),
    ];
    assert_eq!(sent, frames.concat());
}

#[test]
fn streams_share_a_port_as_they_did() {
    let ((near, mut far), (mut ours, theirs)) = (UnixStream::pair().unwrap(), UnixStream::pair().unwrap());
    let mux = Mux::new(OwnedFd::from(near).into());
    mux.open(7, theirs).unwrap();
    ours.write_all(b"x").unwrap();
    drop(ours);
    let mut sent = [0; 28];
    far.read_exact(&mut sent).unwrap();
    assert_eq!(&sent, b"\0\x07\0\0\0\0\0\0\0\x01\x07\0\0\0\x01\0\0\0x\x03\x07\0\0\0\0\0\0\0");
}
