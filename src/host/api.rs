//! The functions of the module API that we cannot do without. Loading checks that the server has each.

/// Calls one of them. A function that is not in the list below does not compile.
macro_rules! api {
    ($name:ident($($arg:expr),* $(,)?)) => {
        ({
            let () = $crate::host::api::listed::$name;
            redis_module::raw::$name
        }
        .unwrap_unchecked())($($arg),*)
    };
}

macro_rules! required {
    ($($name:ident,)*) => {
        #[allow(non_upper_case_globals)]
        pub mod listed {
            $(pub const $name: () = ();)*
        }

        /// Until this has given `None`, only logging may be called, which every server has.
        pub fn first_missing() -> Option<&'static str> {
            // SAFETY: the table is written only while loading, before this.
            let table = unsafe { [$((stringify!($name), { redis_module::raw::$name }.is_some())),*] };
            table.into_iter().find(|(_, present)| !present).map(|(name, _)| name)
        }
    };
}

required! {
    RedisModule_AvoidReplicaTraffic,
    RedisModule_BlockClient,
    RedisModule_Call,
    RedisModule_CallReplyArrayElement,
    RedisModule_CallReplyInteger,
    RedisModule_CallReplyProto,
    RedisModule_CallReplyStringPtr,
    RedisModule_CallReplyType,
    RedisModule_CloseKey,
    RedisModule_CommandFilterArgGet,
    RedisModule_CreateCommand,
    RedisModule_CreateDataType,
    RedisModule_CreateString,
    RedisModule_CreateTimer,
    RedisModule_DefragAlloc,
    RedisModule_DeleteKey,
    RedisModule_DigestAddStringBuffer,
    RedisModule_DigestEndSequence,
    RedisModule_EmitAOF,
    RedisModule_EventLoopAddOneShot,
    RedisModule_Free,
    RedisModule_FreeCallReply,
    RedisModule_FreeString,
    RedisModule_GetAbsExpire,
    RedisModule_GetBlockedClientPrivateData,
    RedisModule_GetClientId,
    RedisModule_GetClientInfoById,
    RedisModule_GetClientNameById,
    RedisModule_GetClientUserNameById,
    RedisModule_GetCommand,
    RedisModule_GetCommandKeys,
    RedisModule_GetContextFlags,
    RedisModule_GetDbIdFromIO,
    RedisModule_GetDbIdFromModuleKey,
    RedisModule_GetDbIdFromOptCtx,
    RedisModule_GetDetachedThreadSafeContext,
    RedisModule_GetKeyNameFromIO,
    RedisModule_GetKeyNameFromOptCtx,
    RedisModule_GetSelectedDb,
    RedisModule_InfoAddFieldCString,
    RedisModule_InfoAddFieldULongLong,
    RedisModule_InfoAddSection,
    RedisModule_IsIOError,
    RedisModule_KeyType,
    RedisModule_LoadConfigs,
    RedisModule_LoadStringBuffer,
    RedisModule_LoadUnsigned,
    RedisModule_Log,
    RedisModule_ModuleTypeGetType,
    RedisModule_ModuleTypeGetValue,
    RedisModule_ModuleTypeSetValue,
    RedisModule_MonotonicMicroseconds,
    RedisModule_NotifyKeyspaceEvent,
    RedisModule_OpenKey,
    RedisModule_RegisterBoolConfig,
    RedisModule_RegisterClusterMessageReceiver,
    RedisModule_RegisterCommandFilter,
    RedisModule_RegisterInfoFunc,
    RedisModule_RegisterNumericConfig,
    RedisModule_Replicate,
    RedisModule_ReplicateVerbatim,
    RedisModule_ReplyWithArray,
    RedisModule_ReplyWithAttribute,
    RedisModule_ReplyWithBigNumber,
    RedisModule_ReplyWithBool,
    RedisModule_ReplyWithCallReply,
    RedisModule_ReplyWithDouble,
    RedisModule_ReplyWithError,
    RedisModule_ReplyWithLongLong,
    RedisModule_ReplyWithMap,
    RedisModule_ReplyWithNull,
    RedisModule_ReplyWithNullArray,
    RedisModule_ReplyWithSet,
    RedisModule_ReplyWithSimpleString,
    RedisModule_ReplyWithStringBuffer,
    RedisModule_ReplyWithVerbatimStringType,
    RedisModule_SaveStringBuffer,
    RedisModule_SaveUnsigned,
    RedisModule_Scan,
    RedisModule_ScanCursorCreate,
    RedisModule_ScanCursorDestroy,
    RedisModule_SelectDb,
    RedisModule_SendClusterMessage,
    RedisModule_SetAbsExpire,
    RedisModule_SetCommandInfo,
    RedisModule_SetDisconnectCallback,
    RedisModule_SetModuleOptions,
    RedisModule_StopTimer,
    RedisModule_StringPtrLen,
    RedisModule_SubscribeToKeyspaceEvents,
    RedisModule_SubscribeToServerEvent,
    RedisModule_UnblockClient,
    RedisModule_UnregisterCommandFilter,
}
