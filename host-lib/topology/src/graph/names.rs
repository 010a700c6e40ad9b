//! Finding what a user names in a fault. Each error is a phrase for the caller's own message.
//!
//! The runtime shares these with the simulator. They are no part of the crate's interface.

use super::{AdapterId, CableId, NodeId, SwitchId, Topology};

/// How many names an error gives as examples.
const EXAMPLES: usize = 4;

impl Topology {
    /// The one switch called `name`. Fails if there is none, or several.
    #[doc(hidden)]
    pub fn switch_named(&self, name: &str) -> Result<SwitchId, String> {
        match self.switches_named(name).collect::<Vec<_>>()[..] {
            [switch] => Ok(switch),
            [] => {
                let examples = self.switches.iter().take(EXAMPLES);
                let mut names: Vec<_> = examples.map(|switch| switch.name()).collect();
                names.extend((self.switches.len() > EXAMPLES).then_some("..."));
                let names = names.join(", ");
                Err(format!(
                    "there is no switch \"{name}\"; the fabric has {names}"
                ))
            }
            _ => Err(format!("several switches are called \"{name}\"")),
        }
    }

    /// The cables between two nodes, given as in `s0-s1`. Fails unless that names exactly one
    /// pair of nodes, with at least one cable.
    #[doc(hidden)]
    pub fn cables_named(&self, between: &str) -> Result<Vec<CableId>, String> {
        // Names may hold hyphens too, so every hyphen is tried.
        let halves = between
            .match_indices('-')
            .map(|(at, _)| [&between[..at], &between[at + 1..]]);
        let is_known = |name: &&str| self.nodes_named(name).next().is_some();
        let readings: Vec<_> = halves.filter(|names| names.iter().all(is_known)).collect();
        let [a, b] = match readings[..] {
            [names] => names,
            [] => {
                return Err(format!(
                    "\"{between}\" does not name two nodes of this fabric"
                ));
            }
            _ => {
                return Err(format!(
                    "\"{between}\" can be read as more than one pair of names"
                ));
            }
        };
        let only = |name| match self.nodes_named(name).collect::<Vec<_>>()[..] {
            [node] => Ok(node),
            _ => Err(format!("several nodes are called \"{name}\"")),
        };
        let cables: Vec<_> = self.cables_between(only(a)?, only(b)?).collect();
        if cables.is_empty() {
            return Err(format!("no cable joins \"{a}\" to \"{b}\""));
        }
        Ok(cables)
    }

    fn nodes_named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = NodeId> + 'a {
        let adapters = (0..self.adapters.len() as u32).map(|number| AdapterId(number).into());
        let nodes = self.switch_ids().map(NodeId::from).chain(adapters);
        nodes.filter(move |&node| self.node(node).name == name)
    }
}
