//! Evaluating a caller's expression, if it uses only a given vocabulary.

use outlast_engine::Failure;
use pgrx::pg_sys::{self, List, Node, NodeTag};

use super::memory::{self, members};
use super::{guc, statement, text};

/// Lists of names, separated by spaces. Operators and types are those of `pg_catalog`.
pub struct Vocabulary {
    /// The schema that a function must be named with.
    pub schema: &'static str,
    pub functions: &'static str,
    pub operators: &'static str,
    pub types: &'static str,
}

/// The expression's value as text. `None` if that is NULL, or if it uses anything else, and then nothing has run.
pub fn evaluate(expression: &str, vocabulary: &Vocabulary, limit: usize) -> Result<Option<String>, Failure> {
    let sql = format!("SELECT {expression}");
    let source = text::encode(&sql)?;
    // SAFETY: the raw parser reads no catalogs, and its tree lives as long as the scratch context.
    let is_allowed = memory::scratch(|| unsafe {
        only_target(pg_sys::raw_parser(source.as_ptr(), 0)).is_some_and(|target| vocabulary.covers(target))
    });
    if !is_allowed {
        return Ok(None);
    }
    // Otherwise an operator or type of the caller's could take the place of one that was vetted by its name.
    let rows = guc::with(&[(c"search_path", c"pg_catalog, pg_temp")], || statement::run_inline(&sql, limit))?;
    Ok(rows.rows.iter().flatten().next().flatten().map(String::from))
}

/// The `x` of `SELECT x`, if that is all there is.
unsafe fn only_target(statements: *mut List) -> Option<*mut Node> {
    // SAFETY: the caller passes a list of raw statements, and each cast follows the node's tag.
    unsafe {
        let statement = (*only::<pg_sys::RawStmt>(statements)?).stmt;
        let select = statement.as_ref().filter(|node| node.type_ == NodeTag::T_SelectStmt);
        let select = &*std::ptr::from_ref(select?).cast::<pg_sys::SelectStmt>();
        let lists = [
            select.distinctClause,
            select.fromClause,
            select.groupClause,
            select.windowClause,
            select.valuesLists,
            select.sortClause,
            select.lockingClause,
        ];
        let nodes = [select.whereClause, select.havingClause, select.limitOffset, select.limitCount];
        let is_bare = lists.iter().all(|list| list.is_null())
            && nodes.iter().all(|node| node.is_null())
            && select.intoClause.is_null()
            && select.withClause.is_null()
            && select.op == pg_sys::SetOperation::SETOP_NONE;
        only::<pg_sys::ResTarget>(select.targetList).filter(|_| is_bare).map(|target| (*target).val)
    }
}

unsafe fn only<T>(list: *mut List) -> Option<*mut T> {
    // SAFETY: the caller passes a list of `T`.
    let mut all = unsafe { members::<T>(list) };
    all.next().filter(|_| all.len() == 0)
}

/// Whether the qualified name is one of `known` in `schema`, which it must spell out unless that is `pg_catalog`.
unsafe fn is_among(name: *mut List, schema: &str, known: &str) -> bool {
    // SAFETY: the caller passes a list of string nodes.
    let parts: Vec<String> =
        unsafe { members::<pg_sys::String>(name).map(|part| text::decode_c((*part).sval)).collect() };
    let name = match &parts[..] {
        [name] if schema == "pg_catalog" => name,
        [qualifier, name] if qualifier == schema => name,
        _ => return false,
    };
    known.split(' ').any(|word| word == name)
}

impl Vocabulary {
    /// A long sequence is a deep tree, so this keeps its own stack.
    unsafe fn covers(&self, root: *mut Node) -> bool {
        let mut pending = vec![root];
        while let Some(node) = pending.pop() {
            // SAFETY: the caller passes a raw expression, whose operands are raw expressions too.
            if !node.is_null() && !unsafe { self.allows(node, &mut pending) } {
                return false;
            }
        }
        true
    }

    /// Judges one node, and adds its operands to `pending`.
    unsafe fn allows(&self, node: *mut Node, pending: &mut Vec<*mut Node>) -> bool {
        // SAFETY: each cast follows the node's tag.
        unsafe {
            match (*node).type_ {
                NodeTag::T_A_Const => true,
                NodeTag::T_NamedArgExpr => {
                    pending.push((*node.cast::<pg_sys::NamedArgExpr>()).arg.cast());
                    true
                }
                NodeTag::T_A_ArrayExpr => {
                    pending.extend(members::<Node>((*node.cast::<pg_sys::A_ArrayExpr>()).elements));
                    true
                }
                NodeTag::T_A_Expr => {
                    let operation = &*node.cast::<pg_sys::A_Expr>();
                    pending.extend([operation.lexpr, operation.rexpr]);
                    operation.kind == pg_sys::A_Expr_Kind::AEXPR_OP
                        && is_among(operation.name, "pg_catalog", self.operators)
                }
                NodeTag::T_TypeCast => {
                    let cast = &*node.cast::<pg_sys::TypeCast>();
                    pending.push(cast.arg);
                    pending.extend(members::<Node>((*cast.typeName).typmods));
                    is_among((*cast.typeName).names, "pg_catalog", self.types)
                }
                NodeTag::T_FuncCall => {
                    let call = &*node.cast::<pg_sys::FuncCall>();
                    pending.extend(members::<Node>(call.args));
                    let is_plain =
                        call.agg_order.is_null() && call.agg_filter.is_null() && call.over.is_null();
                    is_plain && is_among(call.funcname, self.schema, self.functions)
                }
                _ => false,
            }
        }
    }
}
