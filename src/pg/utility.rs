//! The utility statements that concern our workers, seen before and after they run.

use std::cell::Cell;
use std::ffi::{CStr, c_char};

use pgrx::pg_sys::{self, NodeTag, ObjectType};

use super::memory::members;
use super::{error, text};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Before,
    After,
}

pub enum Utility {
    /// Drops or updates the extension.
    ChangeExtension,
    /// Drops, renames or moves a database, which no other session may be in.
    TakeDatabase(String),
    CopyDatabase(String),
    /// Changes a database's options or settings, or a role's settings.
    Reconfigure,
    CommitPrepared,
}

thread_local! {
    static NEXT: Cell<pg_sys::ProcessUtility_hook_type> = const { Cell::new(None) };
}

unsafe extern "C-unwind" {
    fn standard_ProcessUtility(
        statement: *mut pg_sys::PlannedStmt,
        text: *const c_char,
        read_only_tree: bool,
        context: pg_sys::ProcessUtilityContext::Type,
        parameters: pg_sys::ParamListInfo,
        environment: *mut pg_sys::QueryEnvironment,
        destination: *mut pg_sys::DestReceiver,
        completion: *mut pg_sys::QueryCompletion,
    );
}

pub fn install() {
    // SAFETY: called once, while the postmaster preloads the library.
    NEXT.set(unsafe { std::ptr::replace(&raw mut pg_sys::ProcessUtility_hook, Some(hook)) });
}

#[allow(clippy::too_many_arguments)]
unsafe extern "C-unwind" fn hook(
    statement: *mut pg_sys::PlannedStmt,
    text: *const c_char,
    read_only_tree: bool,
    context: pg_sys::ProcessUtilityContext::Type,
    parameters: pg_sys::ParamListInfo,
    environment: *mut pg_sys::QueryEnvironment,
    destination: *mut pg_sys::DestReceiver,
    completion: *mut pg_sys::QueryCompletion,
) {
    // SAFETY: the statement runs unguarded, from a frame with nothing to drop, so that its errors reach
    // the client untouched. Its tree isn't read afterwards: a procedure's COMMIT may have freed it.
    unsafe {
        let commits_prepared = error::boundary(|| {
            let utility = classify((*statement).utilityStmt);
            let commits_prepared = matches!(utility, Some(Utility::CommitPrepared));
            utility.inspect(|utility| crate::ddl::observe(utility, Phase::Before));
            Ok(commits_prepared)
        });
        let next = NEXT.get().unwrap_or(standard_ProcessUtility);
        next(statement, text, read_only_tree, context, parameters, environment, destination, completion);
        if commits_prepared {
            error::boundary(|| {
                crate::ddl::observe(&Utility::CommitPrepared, Phase::After);
                Ok(())
            });
        }
    }
}

unsafe fn classify(node: *mut pg_sys::Node) -> Option<Utility> {
    // SAFETY: each cast follows the node's tag, and names in parse trees are C strings.
    unsafe {
        let is_ours = |name: *const c_char| CStr::from_ptr(name) == c"pg_outlast";
        let option = |options, name: &CStr| {
            members::<pg_sys::DefElem>(options).find(|option| CStr::from_ptr((**option).defname) == name)
        };
        match (*node).type_ {
            NodeTag::T_DropStmt => {
                let drop = &*node.cast::<pg_sys::DropStmt>();
                let ours = drop.removeType == ObjectType::OBJECT_EXTENSION
                    && members::<pg_sys::String>(drop.objects).any(|name| is_ours((*name).sval));
                ours.then_some(Utility::ChangeExtension)
            }
            NodeTag::T_AlterExtensionStmt => is_ours((*node.cast::<pg_sys::AlterExtensionStmt>()).extname)
                .then_some(Utility::ChangeExtension),
            NodeTag::T_DropdbStmt => {
                Some(Utility::TakeDatabase(text::decode_c((*node.cast::<pg_sys::DropdbStmt>()).dbname)))
            }
            NodeTag::T_RenameStmt => {
                let rename = &*node.cast::<pg_sys::RenameStmt>();
                (rename.renameType == ObjectType::OBJECT_DATABASE)
                    .then(|| Utility::TakeDatabase(text::decode_c(rename.subname)))
            }
            NodeTag::T_AlterDatabaseStmt => {
                let alter = &*node.cast::<pg_sys::AlterDatabaseStmt>();
                Some(match option(alter.options, c"tablespace") {
                    Some(_) => Utility::TakeDatabase(text::decode_c(alter.dbname)),
                    None => Utility::Reconfigure,
                })
            }
            NodeTag::T_CreatedbStmt => {
                let template = option((*node.cast::<pg_sys::CreatedbStmt>()).options, c"template");
                let named = template.filter(|option| !(**option).arg.is_null());
                Some(Utility::CopyDatabase(
                    named.map_or("template1".into(), |option| text::decode_c(pg_sys::defGetString(option))),
                ))
            }
            NodeTag::T_AlterDatabaseSetStmt | NodeTag::T_AlterRoleSetStmt | NodeTag::T_AlterRoleStmt => {
                Some(Utility::Reconfigure)
            }
            NodeTag::T_TransactionStmt => {
                let kind = (*node.cast::<pg_sys::TransactionStmt>()).kind;
                (kind == pg_sys::TransactionStmtKind::TRANS_STMT_COMMIT_PREPARED)
                    .then_some(Utility::CommitPrepared)
            }
            _ => None,
        }
    }
}
