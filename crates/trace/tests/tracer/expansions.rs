//! What bash computes from known values, the tracer computes too. Real bash supplies each answer.

use std::process::Command;

use crate::support::Kit;

/// Each line of `lines` prints something, and the tracer must know exactly what.
#[track_caller]
pub fn agree(lines: &str) {
    let kit = Kit::new();
    let fault = |code: &str| {
        let code = code.replace('⏎', "\n");
        let script = format!("out=$({code}\n)");
        let mut bash = Command::new("bash");
        bash.args(["-O", "extglob", "-c", &format!("{script}; printf %s \"$out\"")]).current_dir(kit.root());
        let output = bash.env_clear().env("PATH", "/usr/bin:/bin").output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        assert!(!printed.is_empty(), "{code}: {}", String::from_utf8_lossy(&output.stderr));
        let quoted = printed.replace('\'', r"'\''");
        let traced = kit.run(&format!("{script}\nif [ \"$out\" = '{quoted}' ]; then cat a; else cat b; fi"));
        let verdict = ["a", "b"].map(|file| traced.files().contains(file));
        let how = if verdict[0] { "is not sure of" } else { "DISAGREES with" };
        (verdict != [true, false])
            .then(|| format!("{code}\n  the tracer {how} {printed:?} {}", traced.stderr))
    };
    let faults: Vec<String> = lines.trim().lines().map(str::trim).filter_map(fault).collect();
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn parameter_operators() {
    agree(
        r#"
        p=/a/b.c/d.tar.gz; echo ${p#*/} ${p##*/} ${p%.*} ${p%%.*} ${p#x} ${p%"*"} ${#p}
        p=a-b-c; echo ${p/-/_} ${p//-/_} ${p/#a/x} ${p/%c/x} ${p//[ab]} ${p/-*} ${p//-//} ${p/#/pre} ${p/%/post}
        p=a/b/c; echo ${p//\//_} "${p////-}" ${p/b\/c/x}
        p=abc; echo ${p/b/\&} "${p/b/"&"}"
        p=abcdef; echo ${p:2} ${p:1:2} ${p: -2} ${p:(-3):1} ${p:1:-1} ${p:9}x ${p::2} ${p:1+1:2*1}
        p=aBc; echo ${p^} ${p^^} ${p,,} ${p,} ${p@U} ${p@L} ${p@u} ${p@Q}
        e=; echo "${e-x}|${e:-x}|${e+x}|${e:+x}|${n-x}|${n+x}|${n:=y}|$n|${e:-${m:-$n}}"
        n=v; v=z; echo ${!n} ${!n:-d} ${!n^^}; a=(1 2); r='a[1]'; echo ${!r}; r='a[@]'; echo "${!r}"
        K_a=1 K_b=2; echo ${!K_*} "${!K_@}"
        p=v1.20.3; echo ${p//+([0-9])/N} ${p##+([a-z])} ${p%.@(3|4)} ${p//[^0-9]/} ${p//[[:alpha:].]}
        p='a b'; printf '<%s>' ${p:+"$p" c} "${n:-'q'}" ${n:-'q r'} ${n:-q r} "${n:-"s t"}"
        p='*a'; q=xa; echo "${q#$p}|${q#"$p"}|${p#\*}"
        p='a\tb'; echo "${p@E}"; echo $'x\ty\x41\101' "a\$b\c" 'it'\''s' $"t"
        p=é.ü; echo ${p%.*} ${p#*.}
        "#,
    );
}

#[test]
fn arrays() {
    agree(
        r#"
        a=(x 'y z'); a+=(w); printf '<%s>' "${a[@]}" "${a[*]}" ${a[@]} ${#a[@]} ${#a[1]} "${a[-1]}" $a ${!a[@]}
        a=(p q r s); echo "${a[@]:1:2}" "${a[@]: -1}" "${a[@]/q/Q}" "${a[@]^}" "${a[@]/#/-}" "${a[@]%s}"
        a=([2]=x [5]=y z); unset 'a[5]'; echo ${!a[@]} ${a[@]} ${#a[@]}; i=1; echo ${a[i+1]} ${a[$i]-none}
        a=([2]=x [5]=y [7]=z); echo ${a[@]:3:1} ${a[@]:2:2}
        declare -A m=([k]=v ['a b']=w); m[n]+=1; m[n]+=2; k=k; echo ${m[$k]} "${m[a b]}" ${m[n]} ${#m[@]} ${m[z]-no}
        declare -A m=([k]=v); [[ -v m[k] ]] && echo has; unset 'm[k]'; echo ${#m[@]}
        declare -A m; m[a.b]=1; m[c]=2; for k in a.b c; do echo ${m[$k]}; done
        a=(); echo ${#a[@]} "${a[@]:-none}" ${a[@]+"${a[@]}"}; a=(1); a=("${a[@]}" 2); a[0]+=x; echo "${a[@]}"
        a=(a b); IFS=,; echo "${a[*]}" "x${a[@]}y"; s=${a[*]}; echo "$s"
        f() { local -n r=$1; r+=(z); r[0]=y; }; a=(x); f a; echo "${a[@]}"
        f() { local -a l=("$@"); echo "${l[1]}"; }; f a b; declare -a 'q=(1 2)'; echo ${q[1]}
        s=x; s+=(y); echo "${s[@]}"; read -ra w <<<"a b  c"; echo ${w[2]}; IFS=: read -ra w <<<"a::b"; echo ${#w[@]}
        mapfile -t l <<<$'a\nb'; echo "${l[1]}"; readarray -t l < <(printf '%s\n' x y z); echo ${#l[@]}
        mapfile -t -s 1 -n 1 l <<<$'a\nb\nc'; echo "${l[@]}"
        "#,
    );
}

#[test]
fn braces_splitting_and_arithmetic() {
    agree(
        r#"
        echo {a,b}{1..3} x{,y} {a,{b,c}}z {01..03} {5..1..2} {a..e..2} {a} {} "{a,b}" {a,"b c"} \{a,b}
        v=q; echo {$v,r}.x ${v}{1,2} {1..$v}
        IFS=:; v=a::b:; printf '<%s>' $v; IFS=' :'; v=' a : b '; printf '<%s>' $v; IFS=; printf '<%s>' $v
        e=; printf '<%s>' $e "$e" $e"" a$e; set -- '' x; printf '<%s>' "$@" $@ "$*" "a$@b"; set --; printf '[%s]' a "$@"
        echo $((1+2*3)) $((7/2)) $((-7%3)) $((2**5)) $((1<<3|1)) $((1?2:3)) $((0x1f+010+2#11)) $((!0)) $((~1)) $[1+1]
        i=1; ((i++, i+=2, i*=2)); let 'j=i-1' k=j+1; e=i+1; echo $i $j $k $((e*2)) $((10#08)) $((i--)) $((--i)) $((n))
        declare -i n=2+3; n+=1; declare -l l=AB; declare -u u=ab; echo $n $l $u
        a=(3 4); ((a[1]++)); i=0; echo $((a[i]+a[1])) $(( ${#a[@]} - 1 ))
        for ((i=0, j=9; i<3; i++, j--)); do printf %s $i$j; done; for i in $(seq 2 4) $(seq -w 9 10); do printf %s $i; done
        echo conf/*.conf conf/*/ l?b/[ln]*.sh conf/none*
        "#,
    );
}

#[test]
fn builtins() {
    agree(
        r#"
        printf '%s-%s|' a b c; printf '%03d %5s|%-3s|%x %.2s %c %%' 7 a b 255 xyz qr; printf '%b' 'a\tb'
        printf -v v '%s.%02d' a 3; echo $v; printf -v 'a[1]' x; echo ${a[1]}; printf '%*s|%-*s|' 3 a 2 b
        printf '%q ' 'a b' a/b '' "it's"; printf '%d %d %+d %.3d %X' 010 0x10 1 5 255
        echo -n a; echo -e 'b\tc'; echo -E 'd\t'; echo -- -n; echo -ne 'x\n'; echo -e 'a\cb'
        read a b <<<"1 2 3"; echo "$b|$a"; IFS=. read -r x y _ <<<1.2.3; echo $y; read <<<" r "; echo "$REPLY|"
        read a b <<<'x\ y z'; echo "$a"; read -n 2 c <<<abc; echo $c; read -d , d <<<e,f; echo $d
        while IFS='=' read -r k v; do echo "$v$k"; done <<END⏎a=1⏎b=2=3⏎END
        printf 'a\nb' | while read -r l || [ -n "$l" ]; do echo "<$l>"; done
        { read a; read b; } <<<$'1\n2'; echo $b$a; x=1; echo 2 | read x; echo $x
        set -- a b c; shift; echo $# $1 "${@:2}" "${@: -1}" ${!#}; shift 5 || echo no; set -- "$@" d; echo "${*:1:2}"
        set -- 1 2 3 4 5 6 7 8 9 x; echo ${10} $10 ${#1} ${#@}
        set -- -ab -c v -dw -- r; while getopts abc:d: o; do echo $o ${OPTARG-}; done; shift $((OPTIND-1)); echo $1
        set -- --k=v -x y z; while [ $# -gt 0 ]; do case $1 in --k=*) echo ${1#*=};; -x) echo $2; shift;; *) break;; esac; shift; done; echo $1
        v=a; eval "$v=1"; eval 'echo $'$v; eval "f_$v() { echo in; }"; f_a; eval "l=(x y)"; echo ${l[1]}
        cd /usr; cd lib; echo $PWD $OLDPWD; cd - ; pushd /etc >/dev/null; pwd; popd >/dev/null; pwd; cd ..; pwd
        dirname /a/b/ a /; basename /a/b.c .c; basename -s .x a.x b.x; basename /
        f() { :; }; type -t f; declare -F f; command -v f; declare -F g || echo no; unset -f f; declare -F f || echo gone
        readonly r=1; export e=2; declare -g g=3; typeset t=4; echo $r$e$g$t
        cat <<-END⏎	a $((1+1)) \$x `echo y`⏎	END
        cat <<'A' - ; cat <<\B⏎$x⏎A⏎$y⏎B
        [ -o pipefail ] || echo off; shopt -s nullglob; shopt -q nullglob && echo on
        "#,
    );
}

#[test]
fn functions_and_conditions() {
    agree(
        r#"
        f() { local x=in; g; }; g() { echo $x; x=g; }; x=out; f; echo $x; x=tmp g; echo $x
        f() { return 3; }; f; echo $?; f || echo $?; ! f; echo $?; (exit 4); echo $?; v=$(f); echo $?; true | f; echo $?
        f() { if (($1 < 2)); then echo 1; else echo $(($1 * $(f $(($1 - 1))))); fi; }; f 5
        f() { echo $FUNCNAME ${FUNCNAME[1]}; }; g() { f; }; g; function h { echo $#; }; h a 'b c'; k() ( cd /; pwd ); k
        f() { local x; echo ${x-unset}; local y=$1 z=${2:-d}; echo $y$z; }; x=1; f a
        f() { local x=1; g; echo $x; }; g() { unset x; }; x=0; f
        for i in 1 2 3; do for j in a b; do [ $j = b ] && continue 2; [ $i = 3 ] && break 2; echo $i$j; done; done
        i=0; until [ $i -ge 2 ]; do i=$((i+1)); done; echo $i; while false; do :; done; echo $?
        case ab in a) echo 1;; a?|x) echo 2;& z) echo 3;;& *b) echo 4;; *) echo 5;; esac; p='a*'; case ab in "$p") echo q;; $p) echo u;; esac
        [[ v1.2 =~ ^v([0-9]+)\.([0-9]+)$ ]] && echo ${BASH_REMATCH[2]}; r='^a|b$'; [[ cb =~ $r ]] && echo y; [[ a.c =~ "." ]] && echo d
        [[ a < b && ! ( 1 -gt 2 || -z x ) ]] && echo y; [[ ab == a* && ab != "a*" && 010 -eq 8 ]] && echo z; [[ x == @(x|y) ]] && echo e
        [ a = a -a ! b = c ] && echo 1; [ -n "" -o \( 1 -lt 2 \) ] && echo 2; [ ] || echo 3; [ -n ] && echo 4; [ ! = ! ] && echo 5
        e=; [ $e = a ] 2>/dev/null || echo bad; [ -z $e ] && echo z; [ "$e" -eq 1 ] 2>/dev/null || echo nan
        shopt -s nocasematch; case AB in ab) echo y;; *) echo n;; esac; [[ Q == q ]] && echo z
        set -o pipefail; false | true || echo failed
        x=1; (x=2); { x=$x$x; }; x=$x$(x=9; echo 3); echo $x; trap 'echo bye' EXIT
        "#,
    );
}
