use futures::FutureExt;
use poolwright_api::{Machine, keys::POOL_NAME_LABEL};

use super::*;

fn machine(uid: &str, version: u64, pool: &str) -> Arc<Machine> {
    let mut machine = Machine::new("m", Default::default());
    machine.metadata.namespace = Some("ns".into());
    machine.metadata.uid = Some(uid.into());
    machine.metadata.resource_version = Some(version.to_string());
    machine.metadata.labels = Some([(POOL_NAME_LABEL.into(), pool.into())].into());
    Arc::new(machine)
}

fn key() -> Key {
    Key::new("ns", "m")
}

fn held(store: &Store<Machine>) -> Option<u64> {
    store.get(&key()).map(|machine| version(&*machine))
}

fn woken(pass: &Pass) -> bool {
    pass.changed().now_or_never().is_some()
}

#[test]
fn a_lagging_watch_does_not_undo_our_writes() {
    let mut store = Store::default();
    store.answered(machine("a", 5, "p"));
    store.watch_applied(machine("a", 4, "p"));
    assert_eq!(held(&store), Some(5));

    store.answered_gone(&machine("a", 5, "p"));
    store.watch_applied(machine("a", 6, "p"));
    assert_eq!(held(&store), None);

    store.answered(machine("b", 8, "p"));
    store.watch_deleted(key(), "a", 7);
    assert_eq!(held(&store), Some(8));
}

#[test]
fn a_late_answer_does_not_bring_back_what_the_watch_saw_go() {
    let mut store = Store::default();
    store.watch_applied(machine("a", 5, "p"));
    store.watch_deleted(key(), "a", 6);
    store.answered(machine("a", 5, "p"));
    assert_eq!(held(&store), None);
}

#[test]
fn a_new_list_drops_what_it_lacks_but_not_what_we_wrote_meanwhile() {
    let mut store = Store::default();
    store.watch_applied(machine("a", 5, "p"));
    store.list_started();
    store.list_done();
    assert_eq!(held(&store), None);

    store.list_started();
    store.answered(machine("b", 9, "p"));
    store.list_done();
    assert_eq!(held(&store), Some(9));
}

#[test]
fn a_list_from_a_restored_etcd_wins_over_higher_versions() {
    let mut store = Store::default();
    store.watch_applied(machine("a", 500, "p"));
    store.list_started();
    store.watch_applied(machine("a", 7, "p"));
    store.list_done();
    assert_eq!(held(&store), Some(7));
}

#[test]
fn readers_of_the_old_and_the_new_index_are_woken_and_no_others() {
    let mut store = Store::default();
    store.watch_applied(machine("a", 1, "old"));
    let pool = |name| Index::label("ns", POOL_NAME_LABEL, name);
    let passes = ["old", "new", "other"].map(|name| {
        let pass = Pass::default();
        store.read_many(&pass, pool(name));
        pass
    });
    store.watch_applied(machine("a", 2, "new"));
    assert_eq!(passes.each_ref().map(woken), [true, true, false]);
    assert_eq!(["old", "new"].map(|name| store.read_many(&passes[0], pool(name)).len()), [0, 1]);
}

#[test]
fn a_reader_of_an_absent_object_is_woken_when_it_appears() {
    let (mut store, pass) = (Store::default(), Pass::default());
    store.read_one(&pass, &key(), None);
    store.watch_applied(machine("a", 1, "p"));
    assert!(woken(&pass));
}

#[test]
fn a_view_is_woken_only_when_its_part_changes() {
    let (mut store, pass) = (Store::<Machine>::default(), Pass::default());
    store.watch_applied(machine("a", 1, "p"));
    store.read_one(
        &pass,
        &key(),
        Some((1, Box::new(|new| new.is_some_and(|new| uid(new) == "a")))),
    );
    store.watch_applied(machine("a", 2, "q"));
    assert!(!woken(&pass));
    store.watch_applied(machine("b", 3, "q"));
    assert!(woken(&pass));
}
