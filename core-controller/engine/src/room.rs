//! Maps whose entries die unnoticed.

use std::{collections::HashMap, hash::Hash};

/// Call this before each addition. A full map drops its dead entries, and is left with room for half
/// as many again as live, so that the additions share the cost of looking at them all.
pub(crate) fn make_room<K: Eq + Hash, V>(
    map: &mut HashMap<K, V>,
    is_alive: impl FnMut(&K, &mut V) -> bool,
) {
    if map.len() == map.capacity() {
        map.retain(is_alive);
        map.reserve(map.len() / 2 + 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_use_costs_few_looks_and_the_dead_do_not_pile_up() {
        const USES: usize = 20_000;
        // A map is just full with 7, 28 or 896 entries.
        for (alive, has_new_keys) in [(7, false), (896, false), (27, true), (895, true)] {
            let (mut map, mut looks) = (HashMap::new(), 0);
            for turn in 0..USES {
                make_room(&mut map, |_, used| {
                    looks += 1;
                    turn - *used <= alive
                });
                *map.entry(if has_new_keys { turn } else { turn % alive }).or_default() = turn;
                assert!(map.len() <= 5 * alive, "{} entries for {alive}", map.len());
            }
            assert!(looks < 4 * USES, "{looks} looks with {alive} alive");
        }
    }
}
