/* Gathers the code that a daemon with stdio servers seldom or never runs.

   The kernel maps a program 64 KB at a time, so code that is mixed with what does run is resident
   too. Set apart, it costs no memory until it is used. A pattern that matches nothing does no harm.
   A path is mangled as `7hermesd3ctl`, or as `hermesd..ctl` within a type. */
SECTIONS {
    .text.seldom : {
        /* Partly run by every daemon, and so next to the rest. A vector's growth is shared among
           element types, and would else land wherever the first of them does. */
        *(.text.*raw_vec*)
        *(.text.*tiny_http* .text.*7hermesd7control* .text.*hermesd..control..*)
        *(.text.*7hermesd3api* .text.*hermesd..api..* .text.*7hermesd6tokens* .text.*security*osv*)

        /* The program's other roles. */
        *(.text.*7hermesd3ctl* .text.*hermesd..ctl..*)
        *(.text.*7hermesd5setup* .text.*hermesd..setup..* .text.*toml*)
        *(.text.*hermesd*bundled* .text.*7process6keeper*)

        /* Sampling, questions and search. */
        *(.text.*7hermesd8sampling* .text.*hermesd..sampling..* .text.*8upstream9questions*)
        *(.text.*8registry6search* .text.*8registry5words*)

        /* Remote servers. */
        *(.text.*hermesd*oauth* .text.*9transport4http* .text.*transport..http..*)
        *(.text.*7hermesd3net* .text.*hermesd..net..* .text.*ureq* .text._ZN4http* .text.*$http..*)
        *(.text.*rustls* .text.*webpki* .text._ZN4ring* .text.*$ring..*)
        *libring-*:*(.text .text.*)

        /* What a panic prints. */
        *(.text.*core..fmt..Debug* .text.*backtrace_rs* .text.*rustc_demangle*)
        *(.text.*gimli* .text.*addr2line* .text.*miniz_oxide*)
    }
} INSERT AFTER .text;
