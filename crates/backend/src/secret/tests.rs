//! The encodings here are written by other programs, as steps would have them written.

use std::process::Command;

use super::*;

const PASSWORD: &str = "p@ss/w\"o'r&d <é> \\+~?>>>$x😀";
const KEY: &str = "-----BEGIN PRIVATE KEY-----\nMC4CAQAwBQYDK2VwBCIEIJ+notAKeyAtAll/0123456789abcdefghijklmnopqr\nZm9yIHRlc3Rz\n-----END PRIVATE KEY-----\n";

/// Each prints `$S` in some form.
const SHELL: [&str; 14] = [
    r#"printf %s "$S""#,
    r#"printf %s "$S" | base64"#,
    r#"printf 'u:%s' "$S" | base64 -w 0"#,
    r#"printf 'me:%s\n' "$S" | base64 -w 0"#,
    r#"printf 'bot:%s@x' "$S" | basenc --base64url"#,
    r#"printf '{"auth": "%s"}' "$(printf 'me:%s' "$S" | base64 -w 0)" | base64 -w 20 | sed 's/^/    /'"#,
    r#"printf %s "$S" | od -An -v -tx1"#,
    r#"printf %s "$S" | basenc --base16"#,
    r#"printf %q "$S""#,
    r#"LC_ALL=C; printf %q "$S""#,
    r#"echo "${S@Q}""#,
    r#"declare -p S"#,
    r#"echo 'key: |'; echo "$S" | sed 's/^/    /'"#,
    r#"echo "$S" | sed 's/$/\r/'"#,
];
const PYTHON: [&str; 17] = [
    "json.dumps(s)",
    "json.dumps(s, ensure_ascii=False).replace('/', '\\\\/')",
    "json.dumps(json.dumps(s))",
    "repr(s)",
    "ascii(s)",
    "repr(s.encode())",
    "parse.quote(s)",
    "parse.quote_plus(parse.quote_plus(s).replace('+', '%20'))",
    "parse.urlencode({'a': 'b:' + s})",
    "re.sub('%..', lambda it: it[0].lower(), parse.quote(s, safe=''))",
    "''.join('%%%02X' % byte for byte in s.encode())",
    "parse.quote(base64.b64encode(b'user:' + s.encode()), safe='')",
    "base64.b64encode(json.dumps({'password': s}, ensure_ascii=False).encode()).decode()",
    "base64.b64encode(json.dumps([s]).encode()).decode()",
    "html.escape(s)",
    "saxutils.quoteattr(s)",
    "shlex.quote(s)",
];

fn one(value: &str) -> Secrets {
    Secrets::from(BTreeMap::from([("S".into(), value.into())]))
}

/// Each program with what it printed.
fn written(value: &str) -> Vec<(&'static str, String)> {
    let run = |program, script: &str| {
        let output =
            Command::new(program).args(["-c", script]).env("S", value).env("LC_ALL", "C.UTF-8").output();
        let output = output.unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let python = format!(
        "import base64, html, json, os, re, shlex\nfrom urllib import parse\nfrom xml.sax import saxutils\n\
         s = os.environ['S']\nprint({}, sep='\\0')",
        PYTHON.join(", ")
    );
    let python = run("python3", &python);
    let shell = SHELL.into_iter().map(|line| (line, run("bash", line)));
    shell.chain(PYTHON.into_iter().zip(python.split('\0').map(String::from))).collect()
}

fn in_file(secrets: &Secrets, path: &str, bytes: &[u8]) -> Option<String> {
    let (mut tar, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
    header.set_size(bytes.len() as u64);
    tar.append_data(&mut header, &path[1..], bytes).unwrap();
    let found = secrets.search().in_tar(tar.into_inner().unwrap().as_slice(), "/", |_| true);
    found.unwrap().map(|leak| leak.place)
}

#[test]
fn every_encoding_is_found_and_masked() {
    for value in [PASSWORD, KEY, "s3cr/t", "ghp_0123456789abcdefghijABCDEFGHIJ012345"] {
        let (secrets, other) = (one(value), one(&value.replacen(['3', 'w'], "X", 9)));
        let (search, other) = (secrets.search(), other.search());
        for (program, text) in written(value) {
            assert_eq!(search.in_bytes(text.as_bytes()).unwrap(), Some("S"), "{program}: {text}");
            assert_eq!(other.in_bytes(text.as_bytes()).unwrap(), None, "{program}: {text}");
            let masked = secrets.mask(&text);
            assert!(masked.contains("***") && masked.len() < 64, "{program}: {masked}");
        }
    }
}

#[test]
fn a_short_secret_is_found_in_every_encoding_but_a_double_one() {
    for value in ["k9x2", "a/b&c"] {
        for (program, text) in written(value) {
            let double = program.contains("auth");
            assert_eq!(in_file(&one(value), "/f", text.as_bytes()).is_some(), !double, "{program}: {text}");
        }
    }
}

#[test]
fn a_short_secret_counts_only_as_a_whole_word_in_new_text() {
    let mut old = PreexistingMatches::default();
    let lines = "/etc/passwd:1:root:x:0:0::/root:/bin/sh\n/etc/words:7:root\n/root:0:\n";
    old.add_lines(&one("root"), lines.as_bytes()).unwrap();
    old.add_installed(&b"/bin/tool\n"[..]).unwrap();
    let secrets = one("root").except_in(old);
    for (path, text, found) in [
        ("/a", "chroot roots root_dir", false),
        ("/a", "\0root\n", false),
        ("/a", "Y2hyb290cw== 6368726f6f74", false),
        ("/etc/passwd-", "root:x:0:0::/root:/bin/sh\nbox:x:1:1::/:/bin/sh\n", false),
        ("/etc/passwd", "root:x:0:0::/root:/bin/sh\nbox:root:1:1::/:/bin/sh\n", true),
        ("/etc/words", "a\nroot\n", false),
        ("/a", "root\n", true),
        ("/root", "", false),
        ("/root/a", "", false),
        ("/opt/root.txt", "", true),
        ("/usr/bin/tool", "as root", false),
        ("/opt/lib/site-packages/a.py", "as root", false),
        ("/opt/lib/site-packages/a/direct_url.json", "//me:root@host", true),
    ] {
        assert_eq!(in_file(&secrets, path, text.as_bytes()).is_some(), found, "{path}: {text}");
    }
}

#[test]
fn a_key_is_found_outside_the_secret_that_held_it_and_its_first_line_proves_nothing() {
    let account = serde_json::json!({ "type": "service_account", "private_key": KEY }).to_string();
    for value in [&account, &KEY.replace('\n', "\\n"), &KEY.replace('\n', "\r\n")] {
        assert_eq!(one(value).find_in(KEY.as_bytes()).unwrap(), Some("S"), "{value}");
        assert_eq!(one(value).find_in(&KEY.as_bytes()[..60]).unwrap(), None);
    }
}

#[test]
fn a_secret_is_masked_wherever_the_stream_is_cut() {
    let mut secrets = one("hunter22");
    secrets.extend(&BTreeMap::from([("B".into(), "hunter22-and-more\n".into())]).into());
    let text = b"hunt hunter22-and-more, hunter%32%32 aHVudG\n  VyMjI= hunter22";
    for cut in 0..text.len() {
        let mut redactor = secrets.redactor();
        let shown = [redactor.push(&text[..cut]), redactor.push(&text[cut..]), redactor.finish()].concat();
        assert_eq!(String::from_utf8_lossy(&shown), "hunt ***, *** ***I= ***", "cut at {cut}");
    }
}

#[test]
fn a_line_does_not_wait_for_the_next_and_a_wrapped_secret_is_still_masked() {
    let mut redactor = one("hunter22").redactor();
    assert_eq!(redactor.push(b"tea\n"), b"tea\n");
    assert_eq!(redactor.push(b"HVudGVyMjI=\n"), b"***I=\n");
    assert_eq!(one("ab").mask("a cab 6162"), "a c*** 6162");
}

#[test]
fn a_secret_is_found_across_two_reads() {
    for (value, text) in [("hunter22", " hunter%32%32 "), ("k9x2", " k9x2 ")] {
        for before in 0..text.len() {
            let mut bytes = vec![b'x'; (1 << 18) - before];
            bytes.extend_from_slice(text.as_bytes());
            assert!(in_file(&one(value), "/f", &bytes).is_some(), "{value} {before}");
        }
    }
    let mut bytes = vec![b' '; (1 << 18) - 4];
    bytes.extend_from_slice(b"k9x2more");
    assert_eq!(in_file(&one("k9x2"), "/f", &bytes), None);
}
