//! Load, faults and scarcity: nothing is lost, done twice or left behind.

mod ambush;
mod crashes;
mod crowd;
mod limits;
mod scarcity;
mod soak;
mod usage;
