use super::*;

#[test]
fn a_quoted_field_may_hold_commas_and_quotes() {
    for (text, member) in [
        (r#"g, "CN=a,DC=b", role:admin"#, "CN=a,DC=b"),
        (r#"g,"CN=a, DC=b" ,role:admin"#, "CN=a, DC=b"),
        (
            "\tg,\t\"the \"\"A\"\" team\", \"role:admin\"\r",
            r#"the "A" team"#,
        ),
        ("g, Site Reliability, role:admin", "Site Reliability"),
    ] {
        assert_eq!(
            Line::read(text),
            Line::Binding {
                member: member.into(),
                role: "role:admin".into()
            }
        );
    }
}

#[test]
fn a_malformed_line_denies_what_it_may_have_meant_to() {
    let deny = |meant: &str| {
        let fields: Vec<_> = meant
            .split(' ')
            .map(|field| {
                if field == "?" {
                    None
                } else {
                    Some(field.to_owned())
                }
            })
            .collect();
        PossibleMeaning::Deny {
            subject: fields[0].clone(),
            patterns: [1, 2, 3].map(|index| fields[index].clone()),
        }
    };
    for (text, expected) in [
        ("p, ops, applications, sync, allow", PossibleMeaning::Allow),
        (
            "p, ops, applications, sync, */*, allow # for now",
            PossibleMeaning::Allow,
        ),
        (
            "p, ops, applications, sync, a/*, dney",
            deny("ops applications sync a/*"),
        ),
        (
            "p, ops, applications, sync, a/*, Deny",
            deny("ops applications sync a/*"),
        ),
        (
            "P, ops, applications, sync, a/*, deny",
            deny("ops applications sync a/*"),
        ),
        (
            "p, ops, applications, sync, deny",
            deny("ops applications sync ?"),
        ),
        (
            "p, ops, applications, sync, deny, # why",
            deny("ops applications sync ?"),
        ),
        (
            "p, ops, applications, sync, a/{b,c}, deny",
            deny("ops applications sync ?"),
        ),
        (
            "p, ops, applications, sync, , deny",
            deny("ops applications sync ?"),
        ),
        (
            "p, ops, applications, sync a/*, deny",
            deny("ops applications ? ?"),
        ),
        (
            "p, ops, applications, delete, sync, a/*, deny",
            deny("ops applications ? ?"),
        ),
        (
            "p, ops, applications, delete, *, a/*, deny",
            deny("ops applications ? ?"),
        ),
        (
            "p, ops, applications, delete, sync, deny",
            deny("ops applications ? ?"),
        ),
        (
            "p, ops, logs, applications, *, a/*, deny",
            deny("ops ? ? ?"),
        ),
        (
            "p, ops, applications, Sync, a/*, Deny",
            deny("ops applications ? a/*"),
        ),
        (
            "p, ops, applications, Sync, a/*, deny",
            deny("ops applications ? a/*"),
        ),
        (
            "p, ops, application, sync, a/*, deny",
            deny("ops ? sync a/*"),
        ),
        (
            "p, ops, applications, sync, a/b, a/c deny",
            deny("ops applications sync ?"),
        ),
        (
            "g, ops, role:frozen # until Monday",
            PossibleMeaning::Binding,
        ),
        ("p, ops, logs", deny("ops logs ? ?")),
        ("p, ops, *, *, deny", deny("ops * ? ?")),
        ("p, \"ops, logs, get, a/*, deny", deny("ops logs get a/*")),
        ("p, CN=a,DC=b, logs, get, a/*, deny", deny("? logs get a/*")),
        ("p, ops logs, *, *, deny", deny("? ? ? ?")),
        ("p, logs, *, *, deny", deny("? ? ? ?")),
        (
            "p, ops, logs, get, *, allow p, devs, projects, get, *, deny",
            deny("? ? ? ?"),
        ),
        (
            "p, ops, logs, get, *, allow g, devs, role:frozen",
            PossibleMeaning::Binding,
        ),
        ("p ops logs get * deny", deny("? ? ? ?")),
        ("g, CN=a,DC=b, role:admin", PossibleMeaning::Binding),
        ("g, ops role:deny-prod", PossibleMeaning::Binding),
        ("g, o\"ps, role:admin", PossibleMeaning::Binding),
        ("// a remark", PossibleMeaning::Binding),
    ] {
        assert_eq!(Line::read(text), Line::Malformed(expected), "{text}");
    }
}
